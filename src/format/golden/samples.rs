//! A value of each stored type and variant. Fields of one type differ, so that swapping two shows.

use super::Lines;
use crate::format::records::*;

macro_rules! add {
    ($lines:ident: $($sample:expr),* $(,)?) => { $($lines.add($sample);)* };
}

pub(super) fn all() -> Lines {
    let mut lines = Lines::default();
    for part in [journal, bulk, checkpoints, sparse, history, placement, format_2, mirror, parts] {
        part(&mut lines);
    }
    lines
}

fn text(text: &str) -> String {
    text.into()
}

fn blob() -> Blob {
    Blob { len: 1, chunks: vec![[2; 16]] }
}

fn journal(lines: &mut Lines) {
    let summary = Summary { step: 11, checkpoint: Some(12), updated_ms: 13, attempt: 14, unfinished: true };
    let change = Change { tree: 1, key: vec![2], value: Some(vec![3]) };
    let head = Head { generation: 1, sequence: 2, chain: 3, start: 4, end: 5, summary };
    add!(lines:
        JournalHeader { magic: *b"lastgood", format: 1, run: 2, generation: 3, start: 4, image_end: 5 },
        EntryHeader { sequence: 1, previous: 2, len: 3, checksum: 4 },
        Entry { changes: vec![Change { value: None, ..change.clone() }], digests: vec![(4, 5)], summary },
        change,
        Seal { magic: *b"12345678", generation: 1, offset: 2, chain: 3, summary },
        summary,
        head,
        Applied { run: 6, head, digests: vec![7] },
        Witness { run: 1, sequence: 2 },
    );
}

fn bulk(lines: &mut Lines) {
    add!(lines:
        blob(),
        Extent::Inline(vec![1]),
        Extent::Packed { pack: 1, offset: 2, len: 3 },
        Chunk { content: PackContent::Events, planes: Some((4, 5)), extent: Extent::Inline(vec![6]) },
        Pack { len: 7, content: PackContent::Pages },
        PackContent::Tensors, PackContent::Pages, PackContent::Events, PackContent::Values, PackContent::Salvaged,
        Node::None, Node::Bool(true), Node::Int(-2), Node::Float(1.5f64.to_bits()),
        // rkyv keeps up to 8 bytes of text in place.
        Node::Text(text("8 bytes.")), Node::Text(text("more than eight bytes, é")),
        Node::Bytes(vec![1]), Node::List(2), Node::Map(3), Node::Tensor(text("a")), Node::Tagged(text("b")),
    );
}

fn checkpoints(lines: &mut Lines) {
    let tensor = Tensor { dtype: text("uint8"), shape: vec![3, 4], data: blob() };
    let variable = Variable { node: -5, index: 6, name: Some(text("v")), tensor: Some(tensor.clone()), of_state: true };
    let stashed = Stashed { node: 7, name: text("s"), tensor: tensor.clone() };
    let session = Session { id: 8, snapshot: Some(9) };
    let counter = Counter { kind: 1, id: 2, reserved: 3, peak: 4, limit: 5 };
    let rank =
        RankState { values: vec![RankValue::Same(1)], own: vec![(text("a"), text("b"))], absent: vec![text("c")] };
    let sharded = Sharded { name: text("d"), dtype: text("int8"), shape: vec![2], shards: vec![(text("e"), vec![3])] };
    let difference = Difference { step: 1, rank: 2, name: text("loss"), before: 3, now: 4 };
    add!(lines:
        Snapshot { session: 8, explicit: true, variables: vec![variable.clone()], stash: vec![stashed.clone()] },
        Checkpoint {
            time_ms: 11, bytes: 12, host_memory: 13, device_memory: 14, world_size: 15, skeleton: blob(),
            sessions: vec![session.clone()], counters: vec![counter.clone()], best_by: Some((text("f"), true)),
        },
        Skeleton { values: vec![Node::Map(0)], ranks: vec![rank.clone()], sharded: vec![sharded.clone()] },
        Attempt {
            resumed_from: Some(5), forked_from: Some(text("/p")), after_crash_at: Some(6), started_ms: 7,
            config: vec![Node::Int(8)], repeated: 9, difference: Some(difference.clone()),
        },
        RankValue::Same(1), RankValue::Own(vec![Node::Int(2)], vec![Node::Int(3)]),
        tensor, variable, stashed, session, counter, rank, sharded, difference,
    );
}

fn sparse(lines: &mut Lines) {
    let checked = |byte| Checked { extent: Extent::Inline(vec![byte]), hash: [byte + 1; 16] };
    add!(lines:
        Dataset {
            id: 1, fingerprint: [2; 16], rows: 3, columns: 4, entries: 5, shards: vec![text("raw")],
            source: Some(([6; 16], 7)),
        },
        checked(1),
        Page { base_row: 1, rows: 2, entries: 3, matrix: checked(4), info: checked(6) },
        Matrix { offsets: vec![0, 1], entries: vec![[2, 3]] },
        CompressedMatrix { offsets: vec![1], index_base: 2, indices: vec![3], values: vec![4] },
        RowInfo {
            labels: vec![1.0], label_ends: vec![2], weights: vec![3.0], base_margins: vec![4.0], qids: vec![5],
            group_starts: vec![6],
        },
    );
}

fn history(lines: &mut Lines) {
    let run = StepRun { first: 1, stride: 2, count: 3 };
    let event = Event { step: 1, attempt: 2, rank: 3, body: Body::Recheck };
    let point = Watchpoint { condition: text("c"), nodes: vec![text("n")], on_hit: OnHit::Stop };
    let measured = |outcome| Measured { measure: Measure::UpdateRatio, outcome };
    let recorded = Recorded {
        name: text("n"),
        slot: 7,
        op: text("o"),
        dtype: text("bool"),
        shape: vec![8],
        counts: [1, 2, 3, 4, 5, 6],
        moments: [1.0, 2.0, 3.0, 4.0],
        hash: [9; 16],
        overflowed: true,
        values: Some(blob()),
        measured: vec![measured(Err(8))],
    };
    add!(lines:
        ScalarBlock { gauge: true, steps: vec![run.clone()], values: vec![4.0], times_ms: vec![(5, 6)] },
        EventBlock {
            count: 1, min_step: 2, max_step: 3, min_attempt: 4, max_attempt: 5, events: Events::Spilled(blob()),
        },
        Events::Inline(vec![event.clone()]), Events::Spilled(blob()),
        Body::Value(vec![Node::Int(1)]),
        Body::Command(Command::Pause),
        Body::Reply { to: 1, outcome: Ok(Some(2)) }, Body::Reply { to: 1, outcome: Err(text("no")) },
        Body::Metadata {
            phase: Phase::Waiting, node: Some(text("n")), backend: text("b"), recheck: true, pid: 3, protocol: 4,
        },
        Body::Graph { name: text("g"), nodes: vec![(text("n"), text("o"), vec![text("i")])] },
        Body::Tensors(vec![recorded.clone()]),
        Body::Batch(vec![Node::Int(2)]),
        Body::Watchpoint { id: 1, watchpoint: Some(point.clone()) },
        Body::Hit { name: text("n"), slot: 1, watchpoint: 2, value: Some(3.0), error: 4 },
        Body::Recheck,
        Body::Device {
            server: text("s"), device_id: 2, backend: text("b"), graphs: vec![text("g")], steps: 3, unordered: true,
        },
        Command::Run(-1), Command::RunTo(text("n")), Command::Pause, Command::Terminate, Command::Detach,
        Command::Watch(point.clone()), Command::Update(1, point.clone()), Command::Unwatch(Some(2)),
        Command::Recheck, Command::Reset(3),
        Phase::Pending, Phase::ReceiveGraph, Phase::Waiting, Phase::Sending, Phase::Running, Phase::Mismatch,
        OnHit::Warn, OnHit::Stop, OnHit::Pause,
        Measure::UpdateRatio,
        Measure::Changed { rtol: 1.0, atol: 2.0 },
        Measure::PercentWithin { start: 3.0, end: 4.0 },
        measured(Ok(5.0)), run, event, point, recorded,
    );
}

fn placement(lines: &mut Lines) {
    let resource = Resource { name: text("n"), level: Level::Rack, locality: text("l"), parent: Some(text("p")) };
    let affinity = Affinity { hard: true, weight: 2, on: vec![text("o")] };
    add!(lines:
        Placement::Universe {
            resources: vec![resource.clone()], thresholds: [1, 2, 3, 4, 5], ranks: vec![text("a")],
            folders: vec![(b"/f".into(), vec![text("b")])], run_on: vec![text("c")],
        },
        Placement::Affinities(vec![affinity.clone()]),
        Placement::Importer(text("h")),
        Level::Core, Level::Socket, Level::Computer, Level::Rack, Level::Cluster,
        resource, affinity,
    );
}

/// Format 2 only adds types, so its samples follow those of format 1.
fn format_2(lines: &mut Lines) {
    let chunk = ChunkRef { key: [1; 16], pack: 2, offset: 3, len: 4, stored: 5, codec: *b"planes4\0" };
    let bundle = Bundle { packs: vec![(6, 7)], contents: vec![chunk] };
    add!(lines:
        PackContent::History,
        Contents { parts: vec![(text("p"), vec![chunk])], lists: vec![vec![ChunkRef { pack: 8, ..chunk }]] },
        Moved { to: 1, ranges: vec![[2, 3, 4]] },
        Space { session: 8, explicit: false, only_state: true, bundle: bundle.clone() },
        Best { rule: (text("r"), true), winner: Some((1, 2)), attempt: 3, block: 4, step: 5 },
        Note { value: vec![Node::None] },
        Block { count: 1, min_step: 2, max_step: 3, non_finite: true, pattern: 5, parts: Parts::Inline(vec![vec![4]]) },
        Parts::Inline(vec![vec![1]]), Parts::Bundled(bundle.clone()),
        Segment {
            name: text("n"), gauge: true, min_step: 1, max_step: 2, part: 3, start: 4, count: 5, infinities: 6, nans: 7,
            outline: Some([8.0, 9.0, 10.0]),
        },
        chunk, bundle,
        Body::Dismissal(Some(1)), Command::Dismiss(Some(2)),
        MediaItem { name: text("n"), step: 1, time_ms: 2, media_type: text("t"), caption: text("c"), len: 3 },
    );
}

fn mirror(lines: &mut Lines) {
    let summary = Summary { step: 11, checkpoint: Some(12), updated_ms: 13, attempt: 14, unfinished: true };
    let journal = Head { generation: 1, sequence: 2, chain: 3, start: 4, end: 5, summary };
    let image = MirrorImage { id: 6, format: 7, journal, segments: vec![(8, 9, [10; 16])], amendment: vec![15] };
    add!(lines:
        image.clone(),
        MirrorHead { run: 1, writer: 2, written_ms: 3, live: true, local_step: 4, waiting_bytes: 5, image: Some(image) },
        MirrorNote {
            folder: vec![1], writer: 2, images: vec![3], confirmed: Some((journal, true)), confirmed_ms: 4,
            waiting_bytes: 5, local_step: Some(6), failure: Some(text("a")),
        },
    );
}

fn parts(lines: &mut Lines) {
    let chunks = vec![ChunkRef { key: [1; 16], pack: 2, offset: 3, len: 4, stored: 5, codec: *b"planes4\0" }];
    let own =
        vec![(text("t"), Tensor { dtype: text("int8"), shape: vec![4], data: Blob { len: 4, chunks: Vec::new() } })];
    add!(lines:
        CommonPart { tensors: own.clone(), sharded: vec![(text("s"), text("int8"), vec![6])], chunks: chunks.clone() },
        RankPart { values: vec![RankValue::Same(7)], own, absent: vec![text("a")], shards: vec![(8, vec![9], vec![10])], chunks },
    );
}
