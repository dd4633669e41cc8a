//! Ranks keep their own tensors, hits, graphs and devices.

use lastgood::debugger::{Device, Graph};
use lastgood::{Run, State, Value};

use crate::support::*;

#[test]
fn each_rank_is_judged_on_its_own() {
    let (_folder, run) = fresh();
    run.watch(point("weight_not_changed")).unwrap();
    for step in 0..=1 {
        let moving = [step as f64];
        run.record(step, [tensor("fc.weight", &[7.0]).rank(1), tensor("fc.weight", &moving)]).unwrap();
    }
    run.record_batch(1, Value::Int(9)).unwrap();
    let hits = live_hits(&run);
    assert_eq!(hits.iter().map(|hit| (hit.step, hit.rank)).collect::<Vec<_>>(), [(1, 1)]);
    assert_eq!(stepped_hits(&run, &[]), hits);
    assert_eq!(run.timeline().recordings().batches(1, 0).unwrap(), [Value::Int(9)]);
}

#[test]
fn step_counts_follow_the_timeline() {
    let (_folder, run) = fresh();
    (0..2).for_each(|rank| run.record_graph(rank, Graph::default(), Device::default()).unwrap());
    let counts =
        || run.timeline().recordings().devices().unwrap().values().map(|device| device.step_count).collect::<Vec<_>>();
    assert_eq!(counts(), [0, 0]);
    run.commit(5, State::new()).unwrap();
    (1..=30).for_each(|step| run.record(step, [tensor("x", &[1.0]).rank(u32::from(step == 2))]).unwrap());
    assert_eq!(counts(), [30, 2]);
    run.resume(5).unwrap();
    assert_eq!(counts(), [5, 2]);
    assert_eq!(run.timeline().recordings().graphs().unwrap().len(), 2);
}

#[test]
fn a_step_that_is_recorded_again_has_no_duplicate_hits() {
    let (folder, run) = fresh();
    run.watch(point("tensor_all_zero")).unwrap();
    run.record(0, [tensor("x", &[0.0]), tensor("x", &[0.0]), tensor("x", &[0.0]).slot(1)]).unwrap();
    run.close().unwrap();
    let run = Run::open(folder.path().join("run")).unwrap();
    run.record(0, [tensor("x", &[0.0])]).unwrap();
    assert_eq!(live_hits(&run).iter().map(|hit| hit.slot).collect::<Vec<_>>(), [0, 1]);
}
