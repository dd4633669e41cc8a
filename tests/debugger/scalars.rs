//! Live watchpoints on logged scalars.

use lastgood::debugger::{OnHit, Watchpoint};
use lastgood::{Options, Retention, Run, State, Warning};

use crate::support::*;

fn stopping(text: &str) -> Watchpoint {
    let mut watchpoint = point(text);
    watchpoint.on_hit = OnHit::Stop;
    watchpoint
}

/// Logs a value at each step, and returns the step at which a stop was first requested.
fn stops_at(run: &Run, values: &[f64]) -> Option<u64> {
    let mut steps = (1..).zip(values).map(|(step, value)| {
        run.log(step, [("loss", *value), ("tokens", 1e9)]).unwrap();
        run.commit(step, State::new()).unwrap();
        step
    });
    steps.find(|_| run.stop_requested())
}

#[test]
fn a_named_scalar_is_judged_as_in_a_replay_and_keeps_the_last_good_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    let run = Options::new().retention(Retention::new().keep_last(1)).open(folder.path()).unwrap();
    let watchpoint = stopping("tensor_too_large:max_gt=100@loss");
    run.watch(watchpoint.clone()).unwrap();
    assert_eq!(stops_at(&run, &[1.0, 2.0, 1000.0, 1.0]), Some(3));
    assert_eq!(live_hits(&run), [run.timeline().replay(&[watchpoint]).unwrap().hits[0].first.clone()]);
    assert_eq!((run.steps().unwrap(), run.timeline().last_good().unwrap()), (vec![2, 3], Some(2)));
    run.close().unwrap();
    assert!(matches!(run.take_warnings()[..], [Warning::Hit { .. }]));
}

#[test]
fn overflow_without_nodes_waits_for_a_scalar_that_stays_bad() {
    let scaler = [&[NAN; 17][..], &[1.0, INF, NAN, 1.0, INF, 1.0]].concat();
    let cases: [(&[f64], _, &[u64]); 5] = [
        (&[1.0, 1.0, NAN, NAN, NAN, NAN], Some(5), &[3, 4, 5]),
        (&[1.0, INF, INF, NAN], Some(4), &[2, 3, 4]),
        (&[NAN; 25], Some(20), &Vec::from_iter(1..=20)),
        (&scaler, None, &[]),
        (&[INF; 25], None, &[]),
    ];
    for (values, stop, hit_steps) in cases {
        let (_folder, run) = fresh();
        run.watch(stopping("tensor_overflow")).unwrap();
        assert_eq!(stops_at(&run, values), stop, "{values:?}");
        assert_eq!(Vec::from_iter(live_hits(&run).iter().map(|hit| hit.step)), hit_steps);
    }
    let (_folder, run) = fresh();
    run.watch(stopping("tensor_overflow@loss")).unwrap();
    assert_eq!(stops_at(&run, &[1.0, NAN, 1.0]), Some(2));
}

#[test]
fn counters_and_gauges_trip_nothing() {
    let (_folder, run) = fresh();
    run.watch(stopping("tensor_too_large:max_gt=100")).unwrap();
    Watchpoint::recommended().into_iter().for_each(|watchpoint| _ = run.watch(watchpoint).unwrap());
    (1..=5).for_each(|step| run.log_gauges(step, [("speed", NAN)]).unwrap());
    assert_eq!(stops_at(&run, &[0.0; 5]), None);
    run.close().unwrap();
    assert!(run.take_warnings().is_empty());
}

#[test]
fn nodes_that_match_nothing_draw_one_warning() {
    let (_folder, run) = fresh();
    let [typo, _, _] =
        ["los", "val_loss", "x"].map(|node| run.watch(point(&format!("tensor_overflow@{node}"))).unwrap());
    run.record(1, [tensor("x", &[1.0])]).unwrap();
    for (step, name, warnings) in [(1, "loss", 0), (500, "val_loss", 0), (1001, "loss", 1), (2002, "loss", 0)] {
        run.log(step, [(name, 1.0)]).unwrap();
        run.commit(step, State::new()).unwrap();
        let taken = run.take_warnings();
        assert_eq!(taken.len(), warnings, "{taken:?}");
        assert!(taken.iter().all(|warning| matches!(warning, Warning::Unmatched { id, .. } if *id == typo)));
    }
    let late = run.watch(point("tensor_too_large:max_gt=1@nothing")).unwrap();
    run.watch(point("tensor_too_large:max_gt=1@val_loss")).unwrap();
    run.log(2003, [("loss", 1.0)]).unwrap();
    run.close().unwrap();
    assert!(matches!(run.take_warnings()[..], [Warning::Unmatched { id, .. }] if id == late));
}
