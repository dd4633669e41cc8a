//! Every type that a run stores. Changing a type, or the order of its fields or variants, makes a
//! new format: see `docs/contributing.md`.
//!
//! This file depends on nothing else in the crate, and no type in it aligns to more than 8 bytes,
//! which is what sled's values offer.

use rkyv::{Archive, Deserialize, Serialize};

macro_rules! stored {
    ($($item:item)*) => {
        $(#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)] $item)*
    };
}

/// The format that these types make up.
pub const FORMAT: u32 = 2;

/// XXH3-128, little-endian.
pub type Hash = [u8; 16];

// The journal.
stored! {
    /// Opens a journal file. Its layout is the same in every format.
    pub struct JournalHeader {
        pub magic: [u8; 8],
        /// The format of the entries. It is ahead of the `FORMAT` file if a migration was cut off between the two.
        pub format: u32,
        pub run: u64,
        /// Random; it differs for each file that has ever been the run's journal.
        pub generation: u64,
        /// The sequence number before this file's first entry.
        pub start: u64,
        /// The last entry of the opening image. A file that ends before it has been cut.
        pub image_end: u64,
    }

    /// Precedes an entry. Its own checksum is the chain value that the next header repeats.
    pub struct EntryHeader {
        pub sequence: u64,
        pub previous: u64,
        pub len: u64,
        pub checksum: u64,
    }

    /// One transaction.
    pub struct Entry {
        pub changes: Vec<Change>,
        /// The digest of each changed tree once the entry is applied.
        pub digests: Vec<(u8, u64)>,
        pub summary: Summary,
    }

    /// Sets one key of one tree, or removes it.
    pub struct Change {
        pub tree: u8,
        pub key: Vec<u8>,
        pub value: Option<Vec<u8>>,
    }

    /// Follows an entry once that entry is durable.
    pub struct Seal {
        pub magic: [u8; 8],
        pub generation: u64,
        /// Where this seal lies, so that a copy of one inside a value is not taken for one.
        pub offset: u64,
        pub chain: u64,
        pub summary: Summary,
    }

    /// What a listing shows of a run.
    #[derive(Copy, Default)]
    pub struct Summary {
        pub step: u64,
        pub checkpoint: Option<u64>,
        pub updated_ms: u64,
        pub attempt: u32,
        /// Set while a trainer has written and not yet closed.
        pub unfinished: bool,
    }

    /// A place in the journal: just after one entry's seal.
    #[derive(Copy)]
    pub struct Head {
        pub generation: u64,
        pub sequence: u64,
        pub chain: u64,
        /// Where that entry's header starts; 0 before the first entry.
        pub start: u64,
        pub end: u64,
        pub summary: Summary,
    }

    /// How much of the journal a database holds.
    pub struct Applied {
        pub run: u64,
        pub head: Head,
        pub digests: Vec<u64>,
    }

    /// The last acknowledged entry, noted outside the journal.
    pub struct Witness {
        pub run: u64,
        pub sequence: u64,
    }
}

// Bulk data.
stored! {
    /// Bytes of any length, as a list of chunks. All chunks but the last have the full size.
    #[derive(Default)]
    pub struct Blob {
        pub len: u64,
        pub chunks: Vec<Hash>,
    }

    /// Where some bytes are.
    pub enum Extent {
        Inline(Vec<u8>),
        Packed { pack: u64, offset: u64, len: u64 },
    }

    /// The bytes that a key stands for. The key is their hash, with `content` XORed into its first
    /// byte, so that data with different lifetimes never share a chunk.
    pub struct Chunk {
        pub content: PackContent,
        /// If the extent is compressed, its number of byte planes and its length when expanded.
        pub planes: Option<(u8, u32)>,
        pub extent: Extent,
    }

    /// A file in `packs/`.
    pub struct Pack {
        pub len: u64,
        pub content: PackContent,
    }

    /// What a pack holds. Each kind has its own lifetime.
    #[derive(Copy, Eq, Hash)]
    pub enum PackContent {
        Tensors,
        Pages,
        Events,
        Values,
        /// A file that a repair found and could not place. Only `gc` removes it.
        Salvaged,
        /// One [`Block`].
        History,
    }

    /// A chunk together with its place, so that reading it takes no index.
    #[derive(Copy, Eq, Hash)]
    pub struct ChunkRef {
        /// The hash of its bytes.
        pub key: Hash,
        /// The place at which it was written. If that pack has been compacted since, a [`Moved`] tells the way.
        pub pack: u64,
        pub offset: u64,
        /// Its length, and the length that it takes in the pack.
        pub len: u32,
        pub stored: u32,
        /// The name of its codec, filled up with zeros.
        pub codec: [u8; 8],
    }

    /// How a row of any kind holds bulk data. It tells what the row keeps alive without a look into any pack.
    pub struct Bundle {
        /// Each pack that it needs, with the number of bytes that it needs of it.
        pub packs: Vec<(u64, u64)>,
        /// An archived [`Contents`].
        pub contents: Vec<ChunkRef>,
    }

    /// The blobs of a [`Bundle`].
    #[derive(Default)]
    pub struct Contents {
        /// Each with a name, which only the row's kind gives a meaning to. Pieces of one list have the same name.
        pub parts: Vec<(String, Vec<ChunkRef>)>,
        /// Each an archived `Vec<ChunkRef>`: the further chunks that the bundle keeps alive.
        pub lists: Vec<Vec<ChunkRef>>,
    }

    /// What is left of a compacted pack.
    pub struct Moved {
        /// The pack that holds it now.
        pub to: u64,
        /// The old offset, the length and the new offset of each stretch, ascending.
        pub ranges: Vec<[u64; 3]>,
    }

    /// One item of a value tree, in pre-order. Containers give their number of items.
    pub enum Node {
        None,
        Bool(bool),
        Int(i64),
        Float(u64),
        Text(String),
        Bytes(Vec<u8>),
        List(u32),
        Map(u32),
        Tensor(String),
        Tagged(String),
    }
}

// Sessions and checkpoints.
stored! {
    /// A stored tensor. `dtype` is the element type's name.
    pub struct Tensor {
        pub dtype: String,
        pub shape: Vec<u64>,
        pub data: Blob,
    }

    /// A variable; a placeholder has no tensor.
    pub struct Variable {
        pub node: i64,
        pub index: u32,
        pub name: Option<String>,
        pub tensor: Option<Tensor>,
        /// Whether it came with a commit's state, and so goes when a state lacks it.
        pub of_state: bool,
    }

    /// An entry of a stash.
    pub struct Stashed {
        pub node: i64,
        pub name: String,
        pub tensor: Tensor,
    }

    /// An image of a variable space and its stash, small enough for a row. Its chunks are rows too.
    pub struct Snapshot {
        pub session: u64,
        /// Whether a caller asked for it; otherwise it lives only while something refers to it.
        pub explicit: bool,
        pub variables: Vec<Variable>,
        pub stash: Vec<Stashed>,
    }

    /// A [`Snapshot`] of any size. Its bundle has the variables and the stash in pieces, without their chunks, and
    /// lists those in the same order. That of a checkpoint's base also has the state's [`Skeleton`].
    pub struct Space {
        pub session: u64,
        pub explicit: bool,
        /// Whether it holds nothing but a state's tensors, so that the next commit replaces all of it.
        pub only_state: bool,
        pub bundle: Bundle,
    }

    /// A live session. Until its first commit, its snapshot is the base's.
    pub struct Session {
        pub id: u64,
        pub snapshot: Option<u64>,
    }

    /// A memory counter. `kind` is 0 for a device, and 1 for a group: the host's (id 0) or the devices' (id 1).
    pub struct Counter {
        pub kind: u8,
        pub id: u32,
        pub reserved: u64,
        pub peak: u64,
        pub limit: u64,
    }

    /// Everything that a resume restores.
    pub struct Checkpoint {
        pub time_ms: u64,
        /// The size of the state's tensors.
        pub bytes: u64,
        /// What the process held in main memory and on accelerators.
        pub host_memory: u64,
        pub device_memory: u64,
        /// How many ranks committed it.
        pub world_size: u32,
        /// An archived [`Skeleton`], or nothing if the base's [`Space`] has that.
        pub skeleton: Blob,
        /// The base first.
        pub sessions: Vec<Session>,
        pub counters: Vec<Counter>,
        /// The scalar that picks the best checkpoint, and whether its highest value does.
        pub best_by: Option<(String, bool)>,
    }

    /// A state without its tensors' bytes, which are variables of the base space.
    #[derive(Default)]
    pub struct Skeleton {
        /// Rank 0's values, as a map.
        pub values: Vec<Node>,
        /// The other ranks, from 1.
        pub ranks: Vec<RankState>,
        pub sharded: Vec<Sharded>,
    }

    /// How a rank's state differs from rank 0's.
    pub struct RankState {
        pub values: Vec<RankValue>,
        /// The names of its tensors that rank 0 lacks or has otherwise, each with its variable.
        pub own: Vec<(String, String)>,
        /// The names of rank 0's tensors that it lacks.
        pub absent: Vec<String>,
    }

    /// An entry of a rank's map: rank 0's at this place, or a key and a value.
    pub enum RankValue {
        Same(u32),
        Own(Vec<Node>, Vec<Node>),
    }

    /// A tensor that is stored as boxes. Each is a variable, with the index of its first element.
    pub struct Sharded {
        pub name: String,
        pub dtype: String,
        pub shape: Vec<u64>,
        pub shards: Vec<(String, Vec<u64>)>,
    }

    /// What every rank reads of a checkpoint of several. With the [`RankPart`]s, it says again what the variables and
    /// the [`Skeleton`] do, so that a rank need not read the records of the others.
    #[derive(Default)]
    pub struct CommonPart {
        /// Rank 0's tensors, other than shards. Their blobs have lengths, and no chunks.
        pub tensors: Vec<(String, Tensor)>,
        /// The name, the type and the shape of each sharded tensor.
        pub sharded: Vec<(String, String, Vec<u64>)>,
        /// Those of `tensors`, in order.
        pub chunks: Vec<ChunkRef>,
    }

    /// What only one rank committed. The first three fields are as in [`RankState`], and empty for rank 0.
    #[derive(Default)]
    pub struct RankPart {
        pub values: Vec<RankValue>,
        pub own: Vec<(String, Tensor)>,
        pub absent: Vec<String>,
        /// The place of each one's tensor in [`CommonPart::sharded`], the index of its first element, and its shape.
        pub shards: Vec<(u32, Vec<u64>, Vec<u64>)>,
        /// Those of `own` and then of `shards`, in order.
        pub chunks: Vec<ChunkRef>,
    }

    /// A plain value that outlives the timeline, such as the batches that a loader is to skip.
    pub struct Note {
        pub value: Vec<Node>,
    }

    /// How far the search for the best checkpoint has come.
    pub struct Best {
        /// The scalar, and whether its highest value wins.
        pub rule: (String, bool),
        /// The best checkpoint's step, and the bits of its value.
        pub winner: Option<(u64, u64)>,
        /// The last attempt, the last block of scalars and the newest checkpoint's step at the time.
        pub attempt: u32,
        pub block: u64,
        pub step: u64,
    }

    /// One stretch of training between two resumes.
    pub struct Attempt {
        /// The step that it resumed from. Later steps of earlier attempts are off its timeline.
        pub resumed_from: Option<u64>,
        /// The parent's path, if it is the start of a fork.
        pub forked_from: Option<String>,
        /// The step that the trainer before it had reached, if that one crashed.
        pub after_crash_at: Option<u64>,
        pub started_ms: u64,
        pub config: Vec<Node>,
        /// How many values it logged again, with the same bits, before any difference.
        pub repeated: u64,
        pub difference: Option<Difference>,
    }

    /// The first value that a resumed attempt did not repeat. The values are the bits of `f64`s.
    pub struct Difference {
        pub step: u64,
        pub rank: u32,
        pub name: String,
        pub before: u64,
        pub now: u64,
    }
}

// Sparse data.
stored! {
    /// A complete data set.
    pub struct Dataset {
        /// The first half of its pages' keys.
        pub id: u64,
        /// A hash of its content and its division into pages.
        pub fingerprint: Hash,
        pub rows: u64,
        pub columns: u64,
        pub entries: u64,
        /// The name of each shard's format.
        pub shards: Vec<String>,
        /// If it was imported from a file: a hash of the file, its side files and the options, and the index base.
        pub source: Option<(Hash, u32)>,
    }

    /// Bytes with their checksum.
    pub struct Checked {
        pub extent: Extent,
        pub hash: Hash,
    }

    /// One page of a data set. Page `k` is in shard `k` modulo the number of shards.
    pub struct Page {
        pub base_row: u64,
        pub rows: u64,
        pub entries: u64,
        /// The matrix, in the shard's format; the raw format is an archived [`Matrix`].
        pub matrix: Checked,
        /// An archived [`RowInfo`].
        pub info: Checked,
    }

    /// Compressed sparse rows. Each entry is an index and the bits of an `f32`.
    pub struct Matrix {
        pub offsets: Vec<u64>,
        pub entries: Vec<[u32; 2]>,
    }

    /// A [`Matrix`] as LZ4 blocks. Their lengths when expanded follow from the [`Page`].
    pub struct CompressedMatrix {
        pub offsets: Vec<u8>,
        /// What 16-bit indices are counted from.
        pub index_base: u32,
        pub indices: Vec<u8>,
        pub values: Vec<u8>,
    }

    /// What is known of a page's rows. A list is empty where the data set has no such field.
    #[derive(Default)]
    pub struct RowInfo {
        pub labels: Vec<f32>,
        /// With label lists, where each row's list ends.
        pub label_ends: Vec<u64>,
        pub weights: Vec<f32>,
        pub base_margins: Vec<f32>,
        pub qids: Vec<u64>,
        /// The rows, counted over the whole data set, at which a group starts.
        pub group_starts: Vec<u64>,
    }
}

// History.
stored! {
    /// What one rank logged of one kind, under any number of names, in one stretch of an attempt.
    pub struct Block {
        pub count: u64,
        pub min_step: u64,
        pub max_step: u64,
        /// Whether any of its values is a NaN or an infinity.
        pub non_finite: bool,
        /// A checksum of its names, and of which are finite, infinite or NaN throughout. It is 0 if one is none of these.
        pub pattern: u64,
        pub parts: Parts,
    }

    /// A block's bytes. Only its kind gives them a meaning.
    pub enum Parts {
        Inline(Vec<Vec<u8>>),
        Bundled(Bundle),
    }

    /// Consecutive values of one scalar within a [`Block`], in the order in which they were logged.
    pub struct Segment {
        pub name: String,
        pub gauge: bool,
        pub min_step: u64,
        pub max_step: u64,
        /// The part that holds them, and the place of the first among that part's values.
        pub part: u32,
        pub start: u32,
        pub count: u32,
        pub infinities: u32,
        pub nans: u32,
        /// If its steps rise throughout: its lowest and highest value other than NaN, and its last.
        pub outline: Option<[f64; 3]>,
    }

    /// One value within a [`Block`] of media. The block's first part lists them, and each other holds one's bytes.
    pub struct MediaItem {
        pub name: String,
        pub step: u64,
        pub time_ms: u64,
        /// How its bytes are to be read, such as `image/png`.
        pub media_type: String,
        pub caption: String,
        pub len: u64,
    }

    /// Consecutive values of one scalar, as format 1 stored them.
    #[derive(Default)]
    pub struct ScalarBlock {
        pub gauge: bool,
        pub steps: Vec<StepRun>,
        pub values: Vec<f64>,
        /// Pairs of a number of values and the time by which that many had been logged.
        pub times_ms: Vec<(u32, u64)>,
    }

    /// `count` steps from `first`, `stride` apart.
    pub struct StepRun {
        pub first: u64,
        pub stride: u32,
        pub count: u32,
    }

    /// Consecutive events of one stream. An empty block opens an epoch.
    pub struct EventBlock {
        pub count: u32,
        pub min_step: u64,
        pub max_step: u64,
        pub min_attempt: u32,
        pub max_attempt: u32,
        pub events: Events,
    }

    /// A block's events; a large block is a blob that holds an archived `Vec<Event>`.
    pub enum Events {
        Inline(Vec<Event>),
        Spilled(Blob),
    }

    /// An event of a debugger stream.
    pub struct Event {
        pub step: u64,
        pub attempt: u32,
        pub rank: u32,
        pub body: Body,
    }

    /// What an event says.
    pub enum Body {
        Value(Vec<Node>),
        Command(Command),
        Reply { to: u64, outcome: Result<Option<u64>, String> },
        Metadata { phase: Phase, node: Option<String>, backend: String, recheck: bool, pid: u32, protocol: u32 },
        /// Each node is a name, a type and its inputs.
        Graph { name: String, nodes: Vec<(String, String, Vec<String>)> },
        Tensors(Vec<Recorded>),
        Batch(Vec<Node>),
        Watchpoint { id: u64, watchpoint: Option<Watchpoint> },
        Hit { name: String, slot: u32, watchpoint: u64, value: Option<f64>, error: u8 },
        Recheck,
        Device { server: String, device_id: u32, backend: String, graphs: Vec<String>, steps: u64, unordered: bool },
        Dismissal(Option<u64>),
    }

    /// An order to the trainer; also the content of a file in `inbox/`.
    pub enum Command {
        Run(i64),
        RunTo(String),
        Pause,
        Terminate,
        Detach,
        Watch(Watchpoint),
        Update(u64, Watchpoint),
        Unwatch(Option<u64>),
        Recheck,
        Reset(u64),
        Dismiss(Option<u64>),
    }

    /// The debugger's state.
    pub enum Phase {
        Pending,
        ReceiveGraph,
        Waiting,
        Sending,
        Running,
        Mismatch,
    }

    /// A watchpoint. Its condition is a text like `name:a=1.0,b=2.0`, with every default filled in.
    pub struct Watchpoint {
        pub condition: String,
        pub nodes: Vec<String>,
        pub on_hit: OnHit,
    }

    /// What a live trainer does on a hit.
    pub enum OnHit {
        Warn,
        Stop,
        Pause,
    }

    /// A recorded tensor.
    pub struct Recorded {
        pub name: String,
        pub slot: u32,
        pub op: String,
        pub dtype: String,
        pub shape: Vec<u64>,
        /// NaN, +inf, -inf, zero, negative and positive.
        pub counts: [u64; 6],
        /// Min, max, mean and the mean of the magnitudes.
        pub moments: [f64; 4],
        pub hash: Hash,
        pub overflowed: bool,
        pub values: Option<Blob>,
        pub measured: Vec<Measured>,
    }

    /// What a live watchpoint measured on a tensor's values, or an error code.
    pub struct Measured {
        pub measure: Measure,
        pub outcome: Result<f64, u8>,
    }

    /// What takes a tensor's values, and not only its statistics, to work out.
    pub enum Measure {
        UpdateRatio,
        Changed { rtol: f64, atol: f64 },
        PercentWithin { start: f64, end: f64 },
    }
}

// Placement.
stored! {
    /// A row of the `topology` tree.
    pub enum Placement {
        Universe {
            /// Parents before their children.
            resources: Vec<Resource>,
            /// For each [`Level`] in order, in parts per million.
            thresholds: [u32; 5],
            /// The resource of each rank.
            ranks: Vec<String>,
            /// Paths, with the resources that hold them.
            folders: Vec<(Vec<u8>, Vec<String>)>,
            /// The resources that hold the run's own folder.
            run_on: Vec<String>,
        },
        /// Those of one shard.
        Affinities(Vec<Affinity>),
        /// The host name of the computer that wrote a data set.
        Importer(String),
    }

    /// A resource.
    pub struct Resource {
        pub name: String,
        pub level: Level,
        pub locality: String,
        pub parent: Option<String>,
    }

    /// The size of a resource.
    pub enum Level {
        Core,
        Socket,
        Computer,
        Rack,
        Cluster,
    }

    /// A demand or a wish for one of some resources.
    pub struct Affinity {
        pub hard: bool,
        pub weight: u64,
        pub on: Vec<String>,
    }
}

// The mirror.
stored! {
    /// What a writer publishes in a bucket. The one with the highest number is the run.
    pub struct MirrorHead {
        pub run: u64,
        /// Random; it differs for each handle that has ever written the bucket.
        pub writer: u64,
        pub written_ms: u64,
        /// Whether its writer is a trainer that has not closed the run.
        pub live: bool,
        /// The step that the writer's own folder had reached, and how much of that folder was still to be uploaded.
        pub local_step: u64,
        pub waiting_bytes: u64,
        /// `None` until the first upload has ended.
        pub image: Option<MirrorImage>,
    }

    /// A journal in a bucket. Every pack that it names is there too.
    pub struct MirrorImage {
        /// Random. A head that only claims the run, or shows that its writer is alive, repeats it.
        pub id: u64,
        pub format: u32,
        /// The place in the writer's journal at which the segments end.
        pub journal: Head,
        /// The id, the length and the hash of each piece of the journal, in order.
        pub segments: Vec<(u64, u64, Hash)>,
        /// One more entry, which removes the older checkpoints that are not uploaded yet. It is empty if there are none.
        pub amendment: Vec<u8>,
    }

    /// What a folder knows of one bucket.
    #[derive(Default)]
    pub struct MirrorNote {
        /// The path at which a trainer last opened the folder with this mirror. A copy of the folder is elsewhere.
        pub folder: Vec<u8>,
        /// The last handle that claimed the bucket from this folder.
        pub writer: u64,
        /// The images that the bucket may have, and that this folder's journal continues.
        pub images: Vec<u64>,
        /// The place up to which the journal is known to be in the bucket, and whether all its checkpoints are.
        pub confirmed: Option<(Head, bool)>,
        pub confirmed_ms: u64,
        pub waiting_bytes: u64,
        /// Set only in the note that stands for a head, for a reader of the bucket.
        pub local_step: Option<u64>,
        /// Why the upload has been failing for some time.
        pub failure: Option<String>,
    }
}
