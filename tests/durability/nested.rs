//! Calls from inside another call, as a signal handler or a callback makes them. None may wait for itself.

use std::sync::OnceLock;

use lastgood::debugger::{OnHit, Recording, Watchpoint};
use lastgood::tensor::Source;
use lastgood::{DType, Error, Result, Run, State, TensorView, Which};

use crate::support::*;

#[track_caller]
fn assert_refused<T>(outcome: Result<T>) {
    let error = outcome.err().expect("it was not refused");
    assert!(matches!(error, Error::Reentrant { .. }) && error.to_string().contains("handle_signals"), "{error}");
}

fn read_and_try_to_write(run: &Run) {
    assert_trained(run, 2);
    assert_eq!(run.timeline().last_good().unwrap(), Some(2));
    assert!(run.sessions().base().get("weights").unwrap().is_some());
    assert_refused(run.commit(9, State::new()));
    assert_refused(run.commit_async(9, State::new()));
    assert_refused(run.resume(Which::Newest));
    assert_refused(run.sessions().start());
    assert_refused(run.sessions().base().put("x", TensorView::vector(&[1u8])));
    assert_refused(run.close());
}

#[test]
fn a_restore_can_read_and_is_refused_a_write() {
    let (_folder, path) = trained(2);
    let run = Run::open(&path).unwrap();
    let restore = |_: &_| {
        read_and_try_to_write(&run);
        Ok(())
    };
    assert_eq!(run.resume_with(Which::Newest, restore).unwrap().unwrap().step(), 2);
    train(&run, [3]);
    assert_trained(&run, 3);
}

#[test]
fn a_source_can_read_on_any_of_the_commits_threads() {
    struct Curious<'a>(&'a Run);
    impl Source for Curious<'_> {
        fn size(&self) -> u64 {
            16 << 20
        }

        fn read(&self, _: u64, out: &mut [u8]) -> Result<()> {
            read_and_try_to_write(self.0);
            out.fill(1);
            Ok(())
        }
    }
    let (_folder, path) = trained(2);
    let run = Run::open(&path).unwrap();
    run.commit(3, State::new().put_source("ones", DType::U8, &[16 << 20], Curious(&run))).unwrap();
    assert_eq!(run.steps().unwrap(), [1, 2, 3]);
}

#[test]
fn a_handler_can_commit_and_close_during_a_pause() {
    static RUN: OnceLock<Run> = OnceLock::new();
    fn handler() -> bool {
        let run = RUN.get().unwrap();
        assert_refused(run.end_step());
        assert_refused(run.unwatch_all());
        assert_refused(run.resume(Which::Newest));
        train(run, [1]);
        run.close().unwrap();
        true
    }
    let (_folder, path) = place();
    let run = RUN.get_or_init(|| Run::open(&path).unwrap());
    let mut watchpoint: Watchpoint = "tensor_overflow".parse().unwrap();
    watchpoint.on_hit = OnHit::Pause;
    run.watch(watchpoint).unwrap();
    run.record(1, [Recording::new("x", TensorView::vector(&[f32::NAN]))]).unwrap();
    assert!(matches!(lastgood::interruptible(handler, || run.end_step()), Err(Error::Interrupted)));
    assert_trained(&Run::open_readonly(&path).unwrap(), 1);
}
