//! The trees, each with its key and value type.

use std::marker::PhantomData;

use crate::format::records::*;

/// The trees' names. The journal refers to a tree by its place here.
pub(crate) const NAMES: [&str; 26] = [
    "ids",
    "attempts",
    "checkpoints",
    "sessions",
    "snapshots",
    "counters",
    "chunks",
    "packs",
    "datasets",
    "pages",
    "scalars",
    "streams/command",
    "streams/data",
    "streams/metadata",
    "streams/graph",
    "streams/tensor",
    "streams/watchpoint",
    "streams/watchpoint_hit",
    "streams/device",
    "topology",
    "spaces",
    "moves",
    "blocks",
    "quiet",
    "best",
    "notes",
];

pub(crate) struct Table<K, V> {
    pub id: u8,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K, V> Clone for Table<K, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V> Copy for Table<K, V> {}

const fn table<K, V>(id: u8) -> Table<K, V> {
    Table { id, types: PhantomData }
}

/// The last id given out, by the kind of thing.
pub(crate) const IDS: Table<String, u64> = table(0);
pub(crate) const ATTEMPTS: Table<u32, Attempt> = table(1);
/// By attempt and step.
pub(crate) const CHECKPOINTS: Table<(u32, u64), Checkpoint> = table(2);
pub(crate) const SESSIONS: Table<u64, Session> = table(3);
pub(crate) const SNAPSHOTS: Table<u64, Snapshot> = table(4);
/// By kind and id.
pub(crate) const COUNTERS: Table<(u8, u32), Counter> = table(5);
pub(crate) const CHUNKS: Table<Hash, Chunk> = table(6);
pub(crate) const PACKS: Table<u64, Pack> = table(7);
pub(crate) const DATASETS: Table<String, Dataset> = table(8);
/// By data set id and page number.
pub(crate) const PAGES: Table<(u64, u64), Page> = table(9);
/// By name, rank, attempt and a number that rises with each block. Only format 1 wrote it.
pub(crate) const SCALARS: Table<(String, u32, u32, u64), ScalarBlock> = table(10);
/// By kind of row, data set name and shard.
pub(crate) const TOPOLOGY: Table<(u8, String, u32), Placement> = table(19);
/// By snapshot. An id is either here or in [`SNAPSHOTS`].
pub(crate) const SPACES: Table<u64, Space> = table(20);
/// By the id that a compacted pack was written under.
pub(crate) const MOVES: Table<u64, Moved> = table(21);
/// By the name of its kind, rank, attempt and a number that rises with each block.
pub(crate) const BLOCKS: Table<(String, u32, u32, u64), Block> = table(22);
/// Stretches of the tensor stream in which no tensor turned finite or non-finite. The key is a rank, an epoch and the
/// first sequence number, and the value is the number after the last.
pub(crate) const QUIET: Table<(u32, u64, u64), u64> = table(23);
/// It has one row, under 0.
pub(crate) const BEST: Table<u8, Best> = table(24);
/// What the trainer has decided for the whole run, by name. No resume cuts it off, and every fork inherits it.
pub(crate) const NOTES: Table<String, Note> = table(25);

/// A stream's blocks, by rank, epoch and first sequence number.
pub(crate) type StreamTable = Table<(u32, u64, u64), EventBlock>;
pub(crate) const COMMAND_STREAM: StreamTable = table(11);
pub(crate) const DATA_STREAM: StreamTable = table(12);
pub(crate) const METADATA_STREAM: StreamTable = table(13);
pub(crate) const GRAPH_STREAM: StreamTable = table(14);
pub(crate) const TENSOR_STREAM: StreamTable = table(15);
pub(crate) const WATCHPOINT_STREAM: StreamTable = table(16);
pub(crate) const HIT_STREAM: StreamTable = table(17);
pub(crate) const DEVICE_STREAM: StreamTable = table(18);
