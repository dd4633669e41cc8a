//! `db/` is an ordinary sled database of rkyv records.

#[path = "../../src/format/records.rs"]
#[allow(dead_code, reason = "only some of the stored types are read here")]
mod records;

use std::time::{Duration, Instant};

use lastgood::debugger::StreamKind;
use lastgood::memory::Group;
use lastgood::pages::{Layout, Page};
use lastgood::{Options, State, TensorView, Value};
use records::*;
use rkyv::rancor::Error;
use rkyv::util::AlignedVec;

use crate::support::place;

#[test]
fn plain_sled_and_rkyv_read_the_records_in_place() {
    let (_folder, path) = place();
    let run = Options::new().inline_limit_bytes(usize::MAX).open(&path).unwrap();
    let session = run.sessions().start().unwrap();
    session.put("scale", TensorView::vector(&[1u8, 2, 3])).unwrap();
    run.counters().unwrap().reserve(3, Group::Device, 640).unwrap();
    let (mut writer, mut page) = (run.create_dataset("train", &Layout::new()).unwrap(), Page::new());
    page.push_row([(7u32, 0.5f32)]);
    writer.push(page.view()).unwrap();
    writer.finish().unwrap();
    run.stream(StreamKind::Data).put(1, Value::Text("hello".into())).unwrap();
    run.commit(1, State::new()).unwrap();
    run.close().unwrap();

    // sled's threads let go of its lock a moment after the last handle is dropped.
    let started = Instant::now();
    let db = loop {
        match sled::open(path.join("db")) {
            Ok(db) => break db,
            Err(error) => assert!(started.elapsed() < Duration::from_secs(30), "{error}"),
        }
        std::thread::sleep(Duration::from_millis(10));
    };
    let get = |tree: &str, key: &[u8]| db.open_tree(tree).unwrap().get(key).unwrap().unwrap();
    let first = |tree: &str| db.open_tree(tree).unwrap().first().unwrap().unwrap().1;

    let value = get("sessions", &session.id().to_be_bytes());
    let stored = rkyv::access::<ArchivedSession, Error>(&value).unwrap();
    assert_eq!(stored.id, session.id());

    let value = get("snapshots", &stored.snapshot.as_ref().unwrap().to_native().to_be_bytes());
    let variable = &rkyv::access::<ArchivedSnapshot, Error>(&value).unwrap().variables[0];
    assert_eq!(variable.name.as_deref(), Some("scale"));
    let value = get("chunks", &variable.tensor.as_ref().unwrap().data.chunks[0]);
    assert_eq!(inline(&rkyv::access::<ArchivedChunk, Error>(&value).unwrap().extent), [1, 2, 3]);

    let value = get("counters", &[0, 0, 0, 0, 3]);
    assert_eq!(rkyv::access::<ArchivedCounter, Error>(&value).unwrap().reserved, 640);

    let value = first("pages");
    let page = rkyv::access::<ArchivedPage, Error>(&value).unwrap();
    assert_eq!((page.rows.to_native(), page.entries.to_native()), (1, 1));
    // An archive inside a list of bytes has no alignment of its own.
    let mut matrix = AlignedVec::<8>::new();
    matrix.extend_from_slice(inline(&page.matrix.extent));
    let matrix = rkyv::access::<ArchivedMatrix, Error>(&matrix).unwrap();
    assert_eq!(matrix.entries[0].map(|word| word.to_native()), [7, 0.5f32.to_bits()]);

    let value = first("streams/data");
    let block = rkyv::access::<ArchivedEventBlock, Error>(&value).unwrap();
    let ArchivedEvents::Inline(events) = &block.events else { panic!("the events are not inline") };
    let ArchivedBody::Value(nodes) = &events[0].body else { panic!("the event is not a value") };
    assert_eq!(events[0].step, 1);
    assert!(matches!(&nodes[0], ArchivedNode::Text(text) if text == "hello"));
}

fn inline(extent: &ArchivedExtent) -> &[u8] {
    let ArchivedExtent::Inline(bytes) = extent else { panic!("the bytes are in a pack") };
    bytes
}
