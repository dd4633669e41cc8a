//! A live trainer: what a hit does, and the state machine through the inbox.

use std::fs;
use std::thread::{scope, sleep};
use std::time::Duration;

use lastgood::debugger::{Command, Debugger, OnHit, Phase, StreamKind};
use lastgood::{Run, State, Warning, Which};

use crate::support::*;

fn watch(run: &Run, text: &str, on_hit: OnHit) {
    let mut watchpoint = point(text);
    watchpoint.on_hit = on_hit;
    run.watch(watchpoint).unwrap();
}

/// Records its step number in `net/a` until told to stop, and returns its last step.
fn train(run: &Run, steps: u64) -> u64 {
    let stops = |&step: &u64| {
        run.record(step, [tensor("net/a", &[step as f64]), tensor("net/b", &[0.0])]).unwrap();
        run.end_step().unwrap();
        sleep(Duration::from_millis(2));
        run.stop_requested()
    };
    (1..=steps).find(stops).unwrap_or(steps)
}

/// Releases the trainer when a check fails, so that the test ends.
struct Release<'a>(&'a Run);

impl Drop for Release<'_> {
    fn drop(&mut self) {
        self.0.request_stop();
    }
}

fn steering(run: &Run, check: impl FnOnce(&mut Debugger)) -> u64 {
    let reader = Run::open_readonly(run.path()).unwrap();
    scope(|scope| {
        let (trainer, _release) = (scope.spawn(|| train(run, 30_000)), Release(run));
        check(&mut reader.live_debugger());
        trainer.join().unwrap()
    })
}

fn after(debugger: &mut Debugger, command: Command) -> u64 {
    debugger.send(command).unwrap();
    let metadata = debugger.wait().unwrap();
    assert_eq!(metadata.phase, Phase::Waiting);
    metadata.step
}

fn until(mut done: impl FnMut() -> bool) {
    assert!((0..3000).any(|_| done() || (sleep(Duration::from_millis(10)), false).1));
}

#[test]
fn a_debugger_steers_a_trainer_with_every_command() {
    let (_folder, run) = fresh();
    let mut ended = 0;
    let last = steering(&run, |debugger| {
        let at = after(debugger, Command::Pause);
        refused(debugger.send(Command::Pause), "not running");
        refused(debugger.send(Command::Reset(0)), "only a replay");
        refused(debugger.send(Command::Recheck), "nothing to recheck");
        refused(debugger.send(Command::RunTo("net".into())), "scope");
        assert_eq!(after(debugger, Command::Run(2)), at + 2);
        assert_eq!(after(debugger, Command::RunTo("net/a".into())), at + 3);
        assert_eq!(debugger.metadata().unwrap().node.as_deref(), Some("net/a"));
        refused(debugger.view("net/b"), "net/a");
        assert_eq!(after(debugger, Command::Run(1)), at + 3);

        let above = |limit: u64| point(&format!("tensor_too_large:max_gt={limit}"));
        assert_eq!(debugger.send(Command::Watch(above(0))).unwrap(), Some(1));
        after(debugger, Command::Recheck);
        assert_eq!(debugger.hits().unwrap().len(), 1);
        debugger.send(Command::Update(1, above(at + 6))).unwrap();
        after(debugger, Command::Recheck);
        assert_eq!(debugger.hits().unwrap(), []);
        assert_eq!(after(debugger, Command::Run(-1)), at + 7);
        let record = debugger.view("net/a").unwrap();
        let values = debugger.recordings().values(&record).unwrap().unwrap();
        assert_eq!(values.to_vec::<f64>().unwrap(), [(at + 7) as f64]);
        assert_eq!(debugger.view_previous("net/a").unwrap().step, at + 6);

        ended = at + 7;
        debugger.send(Command::Terminate).unwrap();
        assert_eq!(debugger.wait().unwrap().phase, Phase::Pending);
    });
    assert_eq!(last, ended);
    assert_eq!(codes(&live_hits(&run)), [(last, 0)]);
    assert_eq!(stepped_hits(&run, &[]), live_hits(&run));
    assert_eq!([StreamKind::Command, StreamKind::Data].map(|kind| run.stream(kind).tail().unwrap().epoch), [2, 1]);
}

#[test]
fn a_hit_pauses_until_a_debugger_lets_the_trainer_go() {
    let (_folder, run) = fresh();
    watch(&run, "tensor_too_large:max_gt=2", OnHit::Pause);
    steering(&run, |debugger| {
        until(|| debugger.metadata().unwrap().phase == Phase::Waiting);
        assert_eq!(codes(&debugger.hits().unwrap()), [(3, 0)]);
        debugger.send(Command::Unwatch(None)).unwrap();
        debugger.send(Command::Detach).unwrap();
        until(|| debugger.metadata().unwrap().step > 5);
        refused(debugger.send(Command::Run(1)), "pause first");
        refused(debugger.view("net/a"), "pause first");
        debugger.send(Command::Terminate).unwrap();
    });
}

#[test]
fn an_unattended_hit_warns_once_or_stops_and_keeps_the_first_values() {
    for (on_hit, last) in [(OnHit::Warn, 5), (OnHit::Stop, 3)] {
        let (_folder, run) = fresh();
        watch(&run, "tensor_too_large:max_gt=2", on_hit);
        assert_eq!(train(&run, 5), last);
        assert!(matches!(&run.take_warnings()[..], [Warning::Hit { hit, .. }] if hit.step == 3));
        let records = run.timeline().recordings().tensors(0..=5).unwrap().map(Result::unwrap);
        let kept: Vec<_> =
            records.filter(|record| record.has_values()).map(|record| (record.step, record.name)).collect();
        assert_eq!(kept, [(3, "net/a".into())]);
    }
}

#[test]
fn a_command_for_an_earlier_writer_is_dropped() {
    let (_folder, run) = fresh();
    let path = run.path().to_owned();
    let queued = || {
        let entries = fs::read_dir(path.join("inbox")).into_iter().flatten();
        entries.flatten().any(|entry| entry.path().extension().is_some_and(|end| end == "command"))
    };
    let mut debugger = Run::open_readonly(&path).map(|reader| (reader.live_debugger(), reader)).unwrap();
    scope(|scope| {
        let sender = scope.spawn(|| debugger.0.send(Command::Terminate));
        until(queued);
        run.close().unwrap();
        refused(sender.join().unwrap(), "no trainer");
    });
    refused(debugger.0.send(Command::Pause), "no trainer");
    assert_eq!(debugger.0.send(Command::Terminate).unwrap(), None);
    assert!(queued());
    assert_eq!(train(&Run::open(&path).unwrap(), 3), 3);
    assert!(!queued());
}

#[test]
fn watchpoints_survive_a_resume_and_ids_are_never_reused() {
    let (_folder, run) = fresh();
    run.commit(1, State::new()).unwrap();
    train(&run, 3);
    assert_eq!(["tensor_all_zero", "weight_overflow"].map(|text| run.watch(point(text)).unwrap()), [1, 2]);
    run.unwatch(2).unwrap();
    run.close().unwrap();

    let run = Run::open(run.path()).unwrap();
    run.resume(Which::Newest).unwrap();
    run.record(2, [tensor("x", &[0.0])]).unwrap();
    assert_eq!(codes(&live_hits(&run)), [(2, 0)]);
    assert_eq!(["tensor_all_zero", "weight_overflow"].map(|text| run.watch(point(text)).unwrap()), [1, 3]);
}
