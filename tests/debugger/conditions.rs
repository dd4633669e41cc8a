//! Each condition and parameter fires and stays quiet, alike in training and in replay.

use lastgood::debugger::Hit;
use lastgood::{Run, TensorView};

use crate::support::*;

/// A condition, its node, values that fire it and values that do not. At step 0 a tensor is `BEFORE`.
type Case = (String, &'static str, &'static [f64], &'static [f64]);

const BEFORE: &[f64] = &[1.0, -3.0];
const FLAGGED: &[f64] = &[65504.0];

fn cases() -> Vec<Case> {
    let (any, weight, gradient, activation) = ("x", "fc.weight", "gradients/fc", "relu");
    let mut cases: Vec<Case> = Vec::new();
    let mut add = |names: &[(&str, &'static str)], tests: &[(&str, &'static [f64], &'static [f64])]| {
        for (name, node) in names {
            cases.extend(tests.iter().map(|(test, fires, quiet)| (format!("{name}:{test}"), *node, *fires, *quiet)));
        }
    };
    add(
        &[("tensor_overflow", any), ("weight_overflow", weight), ("gradient_exploding", gradient)],
        &[("", &[1.0, NAN], &[f64::MAX]), ("", &[INF], &[]), ("", &[-INF], &[0.0])],
    );
    add(&[("operator_overflow", any)], &[("", FLAGGED, &[INF])]);
    add(
        &[("tensor_initialization", any), ("weight_initialization", weight)],
        &[
            ("zero_percentage_ge=50", &[-1.0, 0.0, 0.0, 2.0], &[0.0, 1.0, 1.0]),
            ("max_gt=2", &[0.0, 3.0], &[0.0, 2.0]),
            ("min_lt=-2", &[0.0, -3.0], &[0.0, -2.0]),
        ],
    );
    add(
        &[("tensor_too_large", any), ("weight_too_large", weight), ("gradient_too_large", gradient)],
        &[
            ("abs_mean_gt=2", &[-4.0, 1.0], &[-3.0, 1.0]),
            ("max_gt=2", &[-9.0, 3.0], &[-9.0, 2.0]),
            ("min_gt=2", &[3.0, 9.0], &[2.0, 9.0]),
            ("mean_gt=2", &[-1.0, 6.0], &[-1.0, 5.0]),
        ],
    );
    add(
        &[("tensor_too_small", any), ("weight_too_small", weight), ("gradient_vanishing", gradient)],
        &[
            ("abs_mean_lt=2", &[-3.0, 0.0], &[-3.0, 1.0]),
            ("max_lt=2", &[-9.0, 1.0], &[-9.0, 2.0]),
            ("min_lt=2", &[1.0, 9.0], &[2.0, 9.0]),
            ("mean_lt=2", &[-2.0, 5.0], &[-1.0, 5.0]),
            ("max_lt=1", &[0.0], &[]),
        ],
    );
    add(
        &[("tensor_all_zero", any)],
        &[("", &[0.0, -0.0], &[0.0, 1e-300]), ("zero_percentage_ge=50", &[-1.0, 0.0, 0.0, 2.0], &[0.0, 1.0, 1.0])],
    );
    add(
        &[("weight_not_changed", weight)],
        &[
            ("", BEFORE, &[1.0001, -3.0]),
            ("", &[1.000001, -3.0], &[-3.0, 1.0]),
            ("rtol=0.5,atol=0", &[1.5, -4.5], &[1.6, -3.0]),
            ("rtol=0,atol=0.5", &[1.5, -3.5], &[1.0, -3.6]),
        ],
    );
    add(
        &[("weight_change_too_large", weight)],
        &[("", &[1.5, -2.5], &[1.1, -3.0]), ("abs_mean_update_ratio_gt=1", &[9.0, -3.0], &[1.5, -2.5])],
    );
    add(
        &[("weight_change_too_small", weight)],
        &[("", &[1.0001, -3.0], &[1.001, -3.0]), ("abs_mean_update_ratio_lt=0.25", &[1.5, -2.5], &[1.6, -2.5])],
    );
    add(
        &[("tensor_range", any), ("activation_range", activation)],
        &[
            (
                "range_percentage_gt=74,range_start_inclusive=-1,range_end_inclusive=0",
                &[-1.0, 0.0, 0.0, 2.0],
                &[-2.0, -1.0],
            ),
            ("range_percentage_gt=75,range_start_inclusive=-1,range_end_inclusive=0", &[-1.0], &[-1.0, 0.0, 0.0, 2.0]),
            ("range_percentage_lt=50,range_start_inclusive=1,range_end_inclusive=2", &[1.0, 3.0, 4.0], &[2.0, 3.0]),
            ("max_min_gt=3", &[-2.0, 2.0], &[-1.0, 2.0]),
            ("max_min_lt=3", &[0.0, 2.0], &[-1.0, 2.0]),
        ],
    );
    cases
}

/// Records each case in a scope of its own, and returns the steps and names that must be hit.
fn train(run: &Run, values: bool) -> Vec<(u64, String)> {
    let mut expected = Vec::new();
    for step in 0..=1 {
        for (index, (condition, node, fires, quiet)) in cases().into_iter().enumerate() {
            let judged_at = u64::from(!condition.contains("initialization"));
            for (scope, data) in [("fires", fires), ("quiet", quiet)] {
                let name = match node.split_once('/') {
                    Some((gradients, node)) => format!("{gradients}/{index}/{scope}/{node}"),
                    None => format!("{index}/{scope}/{node}"),
                };
                if step == 0 && (condition.contains("change") || judged_at == 0) || step == 1 {
                    let data = if step < judged_at { BEFORE } else { data };
                    run.record(step, [tensor(&name, data).values(values).overflowed(data == FLAGGED)]).unwrap();
                }
                expected.extend((step == judged_at && scope == "fires").then_some((step, name)));
            }
        }
    }
    expected
}

fn places(hits: &[Hit]) -> Vec<(u64, String)> {
    hits.iter().map(|hit| (hit.step, hit.name.clone())).collect()
}

#[test]
fn every_condition_is_judged_alike_live_and_in_replay() {
    let texts: Vec<_> = cases().iter().enumerate().map(|(index, case)| format!("{}@{index}", case.0)).collect();
    let points: Vec<_> = texts.iter().map(|text| point(text)).collect();
    let replayed = |run: &Run| -> Vec<Hit> {
        run.timeline().replay(&points).unwrap().hits.into_iter().map(|hit| hit.first).collect()
    };
    for values in [false, true] {
        let (_folder, run) = fresh();
        points.iter().for_each(|point| _ = run.watch(point.clone()).unwrap());
        let (expected, live) = (train(&run, values), live_hits(&run));
        assert_eq!(places(&live), expected);
        assert!(live.iter().all(|hit| hit.error_code.bits() == 0 && hit.value.is_some()));
        assert_eq!(replayed(&run), live);
        assert_eq!(stepped_hits(&run, &[]), live);

        let (_folder, unwatched) = fresh();
        train(&unwatched, values);
        let (unknown, judged): (Vec<_>, Vec<_>) =
            replayed(&unwatched).into_iter().partition(|hit| hit.error_code.bits() == 32);
        assert_eq!(unknown.is_empty(), values);
        let decidable = live.iter().filter(|hit| unknown.iter().all(|other| other.name != hit.name));
        assert_eq!(judged, decidable.cloned().collect::<Vec<_>>());
    }
}

#[test]
fn statistics_leave_out_what_is_not_finite() {
    let (_folder, run) = fresh();
    run.watch(point("tensor_overflow")).unwrap();
    run.watch(point("tensor_too_large:max_gt=3")).unwrap();
    run.record(1, [tensor("x", &[1.0, -2.0, 0.0, NAN, INF, 4.0])]).unwrap();
    let s = run.timeline().recordings().at(1).unwrap()[0].stats;
    assert_eq!([s.count, s.nan, s.pos_inf, s.neg_inf, s.zero, s.negative, s.positive], [6, 1, 1, 0, 1, 1, 2]);
    assert_eq!([s.min, s.max, s.mean], [-2.0, 4.0, 0.75]);
    let hits: Vec<_> = live_hits(&run).iter().map(|hit| (hit.watchpoint, hit.error_code.bits(), hit.value)).collect();
    assert_eq!(hits, [(1, 0, Some(2.0)), (2, 3, None)]);
}

#[test]
fn hits_carry_what_was_measured() {
    let (_folder, run) = fresh();
    run.watch(point("weight_change_too_large")).unwrap();
    run.watch(point("tensor_range:range_percentage_gt=74,range_start_inclusive=-1,range_end_inclusive=0@x")).unwrap();
    run.record(0, [tensor("fc.weight", BEFORE)]).unwrap();
    let integers = lastgood::debugger::Recording::new("x", TensorView::vector(&[-1i32, 0, 0, 2]));
    run.record(1, [tensor("fc.weight", &[1.5, -2.5]), integers]).unwrap();
    let hits = live_hits(&run);
    assert!((hits[0].value.unwrap() - 0.249999999875).abs() < 1e-15);
    assert_eq!(hits[1].value, Some(75.0));
}

#[test]
fn a_weight_is_compared_with_its_own_last_step_however_often_it_comes() {
    let (_folder, run) = fresh();
    for step in 0..=4 {
        run.record(step, [tensor("x", &[1.0])]).unwrap();
        if step % 2 == 0 {
            let weight = [if step == 4 { 2.0 } else { 1.0 }];
            run.record(step, [(); 2].map(|()| tensor("fc.weight", &weight).values(true))).unwrap();
        }
    }
    assert_eq!(codes(&stepped_hits(&run, &["weight_change_too_large"])), [(4, 0)]);

    let (_folder, run) = fresh();
    run.watch(point("weight_change_too_large")).unwrap();
    for (step, weight) in [(0, [1.0]), (1, [1.0]), (2, [2.0])] {
        run.record(step, [(); 2].map(|()| tensor("fc.weight", &weight))).unwrap();
    }
    assert_eq!(codes(&live_hits(&run)), [(2, 0)]);
}
