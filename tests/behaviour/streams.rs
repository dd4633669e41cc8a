//! The debugger's streams and their positions.

use std::time::Duration;

use lastgood::debugger::{Body, Position, Stream, StreamKind};
use lastgood::{Error, Run, State, Value};

use crate::support::{crash, fresh, packs, refused};

fn at(epoch: u64, sequence: u64) -> Position {
    Position::new(epoch, sequence)
}

fn body(step: u64, bytes: usize) -> Body {
    Value::from(format!("{step}{}", "x".repeat(bytes))).into()
}

fn put(stream: &Stream, step: u64) -> Position {
    stream.put(step, body(step, 0)).unwrap()
}

fn assert_holds(stream: &Stream, count: u64, bytes: usize) {
    assert_eq!(stream.tail().unwrap(), at(0, count));
    for from in [0, 1, count / 2, count] {
        let events = stream.read(at(0, from), usize::MAX).unwrap().into_iter();
        let expected = (from..count).map(|step| (at(0, step), step, body(step, bytes)));
        assert!(events.map(|event| (event.position, event.step, event.body)).eq(expected), "from {from}");
    }
}

#[test]
fn no_event_is_lost_and_a_clean_opens_an_epoch() {
    let (_folder, run) = fresh();
    for step in 0..2500 {
        assert_eq!(put(&run.stream(StreamKind::Data), step), at(0, step));
    }
    run.commit(2500, State::new()).unwrap();
    let run = crash(run);
    let stream = run.stream(StreamKind::Data);
    assert_holds(&stream, 2500, 0);
    for _ in 0..2 {
        let (event, next) = stream.get(at(0, 7)).unwrap().unwrap();
        assert_eq!((event.body, next), (body(7, 0), at(0, 8)));
    }
    assert_eq!(stream.clean().unwrap(), at(1, 0));
    refused!(stream.get(at(0, 7)), Error::Cleaned { start, .. } if start == at(1, 0));
    assert_eq!(put(&stream, 1), at(1, 0));
}

#[test]
fn a_get_at_the_tail_waits_for_a_put_a_clean_or_the_timeout() {
    let (_folder, run) = fresh();
    let reader = Run::open_readonly(run.path()).unwrap();
    let (stream, followed) = (run.stream(StreamKind::Command), reader.stream(StreamKind::Command));
    assert!(!stream.has(at(0, 0)).unwrap());
    assert!(stream.get_within(at(0, 0), Duration::from_millis(20)).unwrap().is_none());
    let woken_by = |position, action: &dyn Fn() -> Position| {
        std::thread::scope(|scope| {
            let waiters = [&stream, &followed].map(|stream| scope.spawn(move || stream.get(position)));
            std::thread::sleep(Duration::from_millis(50));
            assert!(!waiters.iter().any(|waiter| waiter.is_finished()));
            action();
            waiters.map(|waiter| waiter.join().unwrap())
        })
    };
    for got in woken_by(at(0, 0), &|| put(&stream, 4)) {
        assert_eq!(got.unwrap().unwrap().0.step, 4);
    }
    for got in woken_by(at(0, 1), &|| stream.clean().unwrap()) {
        refused!(got, Error::Cleaned { start, .. } if start == at(1, 0));
    }
}

#[test]
fn a_position_past_the_tail_is_an_error() {
    let (_folder, run) = fresh();
    let stream = run.stream(StreamKind::Data);
    put(&stream, 0);
    for position in [at(0, 2), at(1, 0)] {
        refused!(stream.get(position), Error::PastTail { tail, .. } if tail == at(0, 1));
        refused!(stream.read(position, 1), Error::PastTail { .. });
    }
}

#[test]
fn three_streams_keep_each_rank_apart_and_all_are_cleaned_together() {
    use StreamKind::{Graph, Tensor, WatchpointHit};
    let (_folder, run) = fresh();
    assert_eq!(StreamKind::ALL.len(), 8);
    for &kind in StreamKind::ALL {
        let (stream, apart) = (run.stream(kind), [Graph, Tensor, WatchpointHit].contains(&kind));
        assert_eq!(kind.name().parse::<StreamKind>().unwrap(), kind);
        assert_eq!(put(&stream, 1), at(0, 0));
        assert_eq!(put(&stream.rank(3), 1), at(0, u64::from(!apart)));
        assert_eq!(stream.ranks().unwrap(), if apart { vec![0, 3] } else { vec![0] });
        assert_eq!(stream.rank(3).read(at(0, 0), 9).unwrap().pop().unwrap().rank, 3);
    }
    run.clean_streams().unwrap();
    let run = crash(run);
    for &kind in StreamKind::ALL {
        assert_eq!([0, 3].map(|rank| run.stream(kind).rank(rank).tail().unwrap()), [at(1, 0); 2]);
    }
}

#[test]
fn old_epochs_stay_readable() {
    let (_folder, run) = fresh();
    let stream = run.stream(StreamKind::Data);
    put(&stream, 1);
    stream.clean().unwrap();
    stream.clean().unwrap();
    put(&stream, 2);
    let run = crash(run);
    let stream = run.stream(StreamKind::Data);
    put(&stream, 3);
    let places: Vec<_> = stream.read(at(0, 0), 9).unwrap().iter().map(|event| (event.position, event.step)).collect();
    assert_eq!(places, [(at(0, 0), 1), (at(2, 0), 2), (at(2, 1), 3)]);
}

#[test]
fn large_events_go_to_packs_and_come_back() {
    let (_folder, run) = fresh();
    for step in 0..120 {
        run.stream(StreamKind::Tensor).put(step, body(step, 100_000)).unwrap();
    }
    let run = crash(run);
    assert!(!packs(&run).is_empty());
    assert_holds(&run.stream(StreamKind::Tensor), 120, 100_000);
}

#[test]
fn many_small_flushes_lose_and_repeat_nothing() {
    let (_folder, run) = fresh();
    let reader = Run::open_readonly(run.path()).unwrap();
    for step in 0..300 {
        put(&run.stream(StreamKind::Data), step);
        run.flush().unwrap();
        assert_eq!(reader.stream(StreamKind::Data).tail().unwrap(), at(0, step + 1));
    }
    assert_holds(&reader.stream(StreamKind::Data), 300, 0);
    assert_holds(&crash(run).stream(StreamKind::Data), 300, 0);
}
