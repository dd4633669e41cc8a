//! A test that cannot be evaluated says why.

use lastgood::debugger::{Device, Graph};
use lastgood::memory::Group;

use crate::support::*;

const CHANGE: &str = "weight_change_too_large";

#[test]
fn non_finite_values_and_a_missing_previous_tensor_add_up() {
    let (_folder, run) = fresh();
    run.watch(point(CHANGE)).unwrap();
    let steps: [&[f64]; 7] = [&[1.0], &[NAN], &[-INF], &[1.0], &[1.0, 2.0], &[NAN, INF], &[NAN]];
    (1..).zip(steps).for_each(|(step, data)| run.record(step, [tensor("fc.weight", data)]).unwrap());
    let hits = live_hits(&run);
    // At step 4 the ratio to an infinity is NaN, which never fires.
    assert_eq!(codes(&hits), [(1, 4), (2, 1), (3, 2), (5, 4), (6, 3), (7, 5)]);
    assert!(hits.iter().all(|hit| hit.value.is_none()));
    assert_eq!(stepped_hits(&run, &[]), hits);
}

#[test]
fn a_weight_past_the_memory_limit_is_too_large() {
    let (_folder, run) = fresh();
    run.watch(point(CHANGE)).unwrap();
    run.counters().unwrap().set_limit(Group::Host, 100);
    (0..2).for_each(|step| run.record(step, [tensor("fc.weight", &[step as f64; 100])]).unwrap());
    assert_eq!(codes(&live_hits(&run)), [(1, 8)]);
    assert_eq!(codes(&stepped_hits(&run, &[])), [(1, 8)]);
}

#[test]
fn a_device_without_an_execution_order_has_no_history() {
    let (_folder, run) = fresh();
    let mut device = Device::default();
    device.unordered = true;
    run.record_graph(0, Graph::default(), device).unwrap();
    run.record(1, [tensor("fc.weight", &[1.0])]).unwrap();
    assert_eq!(codes(&stepped_hits(&run, &[CHANGE])), [(1, 16 + 4)]);
}

#[test]
fn values_that_were_not_recorded_are_no_evidence_of_a_fault() {
    let (_folder, run) = fresh();
    (0..2).for_each(|step| run.record(step, [tensor("fc.weight", &[step as f64])]).unwrap());
    assert_eq!(codes(&stepped_hits(&run, &[CHANGE])), [(1, 32)]);
    assert_eq!(run.timeline().replay(&[point(CHANGE)]).unwrap().first_bad_step, None);
}
