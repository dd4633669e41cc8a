//! One writer, and the readers beside it.

use std::os::unix::fs::MetadataExt;

use lastgood::debugger::{Position, StreamKind};
use lastgood::{Error, Run, Status, Summary, Value, Which};

use crate::support::*;
use crate::trainer::Trainer;

#[test]
fn a_second_writer_is_refused_with_the_pid_of_the_first() {
    let (_folder, path) = place();
    let mut trainer = Trainer::start(&path);
    trainer.next_commit();
    let error = Run::open(&path).unwrap_err();
    assert!(matches!(error, Error::Locked { pid, .. } if pid == trainer.pid()), "{error}");
    assert!(matches!(Summary::read(&path).unwrap().status, Status::Live { pid, .. } if pid == trainer.pid()));
    trainer.kill();
    assert_eq!(Summary::read(&path).unwrap().status, Status::Crashed);

    let _run = Run::open(&path).unwrap();
    assert!(matches!(Run::open(&path), Err(Error::Locked { pid, .. }) if pid == std::process::id()));
}

#[test]
fn a_reader_follows_another_process_across_journal_generations() {
    let (_folder, path) = place();
    let mut trainer = Trainer::start(&path);
    trainer.next_commit();
    let reader = Run::open_readonly(&path).unwrap();
    let inode = || path.join("journal").metadata().unwrap().ino();
    let (mut journal, mut generations) = (inode(), 0);
    while generations < 2 {
        let current = inode();
        generations += usize::from(std::mem::replace(&mut journal, current) != current);
        let acknowledged = trainer.next_commit();
        let newest = reader.load(Which::Newest).unwrap();
        assert!((acknowledged..5000).contains(&newest.step()), "read {} after {acknowledged}", newest.step());
        assert_holds(&newest, newest.step(), &weights(newest.step()));
    }
    assert_whole(&path);
    let acknowledged = trainer.kill();
    assert_eq!(reader.steps().unwrap()[..acknowledged as usize], Vec::from_iter(1..=acknowledged));
}

#[test]
fn events_reach_a_reader_without_a_commit() {
    let (_folder, path) = place();
    let (writer, reader) = (Run::open(&path).unwrap(), Run::open_readonly(&path).unwrap());
    writer.log(1, [("loss", 0.5)]).unwrap();
    writer.stream(StreamKind::Data).put(1, Value::Int(7)).unwrap();
    let (event, _) = reader.stream(StreamKind::Data).get(Position::default()).unwrap().unwrap();
    assert_eq!(event.body, Value::Int(7).into());
    assert_eq!(reader.scalars("loss").unwrap().values, [0.5]);
    assert!(reader.steps().unwrap().is_empty());
}

#[test]
fn a_reader_cannot_write() {
    let (_folder, path) = trained(1);
    let reader = Run::open_readonly(&path).unwrap();
    assert!(matches!(reader.commit(2, state(2, &weights(2))), Err(Error::ReadOnly { .. })));
    assert!(matches!(reader.log(2, [("loss", 0.0)]), Err(Error::ReadOnly { .. })));
    assert!(matches!(reader.resume(Which::Newest), Err(Error::ReadOnly { .. })));
    assert_trained(&reader, 1);
}
