//! A replay's summary, and the checkpoint to go back to.

use lastgood::{Run, State, Which};

use crate::support::*;

/// Records a tensor, with a checkpoint at each step.
fn train(run: &Run, first: u64, values: &[f64]) {
    for (step, value) in (first..).zip(values) {
        run.record(step, [tensor("x", &[*value])]).unwrap();
        run.commit(step, State::new()).unwrap();
    }
}

/// Each folded hit's first step, last step, number of steps, and whether it lasts.
fn folded(run: &Run) -> Vec<(u64, u64, u64, bool)> {
    let replay = run.timeline().replay(&[]).unwrap();
    assert_eq!(replay.last_good, run.timeline().last_good().unwrap());
    replay.hits.iter().map(|hit| (hit.first.step, hit.last_step, hit.step_count, hit.lasting)).collect()
}

#[test]
fn a_passing_overflow_is_folded_apart_from_a_lasting_one() {
    let (_folder, run) = fresh();
    train(&run, 1, &[1.0, INF, 1.0, INF, 1.0]);
    assert_eq!(folded(&run), [(2, 4, 2, false)]);
    assert_eq!(run.timeline().last_good().unwrap(), Some(5));
    train(&run, 6, &[INF, NAN, NAN]);
    assert_eq!(folded(&run), [(2, 4, 2, false), (6, 8, 3, true)]);
    assert_eq!(run.timeline().last_good().unwrap(), Some(5));
    assert_eq!(run.timeline().replay(&[point("tensor_overflow")]).unwrap().last_good, Some(1));
}

#[test]
fn a_mask_is_good_until_its_first_nan() {
    let (_folder, run) = fresh();
    train(&run, 1, &[-INF; 3]);
    assert_eq!(folded(&run), [(1, 3, 3, false)]);
    assert_eq!(run.timeline().last_good().unwrap(), Some(3));
    train(&run, 4, &[NAN; 2]);
    assert_eq!(folded(&run), [(1, 3, 3, false), (4, 5, 2, true)]);
    assert_eq!(run.timeline().last_good().unwrap(), Some(3));
}

#[test]
fn a_logged_nan_or_a_live_hit_ends_the_good_steps() {
    let (_folder, run) = fresh();
    train(&run, 1, &[1.0; 4]);
    (1..).zip([1.0, 1.0, NAN, NAN]).for_each(|(step, loss)| run.log(step, [("loss", loss)]).unwrap());
    assert_eq!(folded(&run), [(3, 4, 2, true)]);
    assert_eq!(run.timeline().last_good().unwrap(), Some(2));

    let (_folder, run) = fresh();
    run.watch(point("tensor_too_large:max_gt=5")).unwrap();
    train(&run, 1, &[1.0, 9.0, 1.0]);
    assert_eq!(folded(&run), []);
    assert_eq!(run.timeline().last_good().unwrap(), Some(1));
}

#[test]
fn a_resume_from_good_leaves_the_fault_in_the_abandoned_attempt() {
    let (_folder, run) = fresh();
    train(&run, 1, &[1.0, 1.0, NAN, NAN]);
    assert_eq!(run.resume(Which::Good).unwrap().unwrap().step(), 2);
    train(&run, 3, &[1.0; 3]);
    assert_eq!(folded(&run), []);
    assert_eq!(run.timeline().last_good().unwrap(), Some(5));
    let abandoned = run.timeline_of(1).unwrap();
    let replay = abandoned.replay(&[]).unwrap();
    assert_eq!((replay.records, replay.first_bad_step, replay.last_good), (4, Some(3), Some(2)));
    assert_eq!(abandoned.last_good().unwrap(), Some(2));
}
