//! A writer that only looks at what is new finds the same best and first bad step as a plain scan of everything.

use std::collections::BTreeMap;

use lastgood::debugger::Recording;
use lastgood::{Goal, Run, State, TensorView, Which};

use crate::support::*;

/// The first step of the non-finite values at the end, by the rule in `docs/debugger.md`.
fn bad_since(values: &BTreeMap<u64, f64>) -> Option<u64> {
    let tail = Vec::from_iter(values.iter().rev().take_while(|(_, value)| !value.is_finite()));
    let was_finite = tail.len() < values.len();
    tail.iter().rfind(|(_, value)| was_finite || value.is_nan()).map(|(step, _)| **step)
}

/// Mostly stays as it is, so that there are long stretches of each class.
fn wander(value: f64, rng: &mut fastrand::Rng) -> f64 {
    match rng.u8(..60) {
        0 => f64::NAN,
        1 => f64::INFINITY,
        2..6 => 1.0,
        _ if value.is_finite() => f64::from(rng.u8(..200)),
        _ => value,
    }
}

#[test]
fn the_best_and_the_first_bad_step_are_those_of_a_full_scan() {
    for seed in 0..12 {
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let open = || keeping(folder.path(), last(2).keep_every(50).keep_best("loss", Goal::Min));
        let (mut run, mut rng, mut step) = (open(), fastrand::Rng::with_seed(seed), 0);
        let (mut logged, mut recorded, mut now) = (BTreeMap::new(), BTreeMap::new(), [1.0, 1.0]);
        for _ in 0..40 {
            for _ in 0..rng.u64(1..40) {
                (step, now) = (step + 1, now.map(|value| wander(value, &mut rng)));
                run.log(step, [("loss", now[0])]).unwrap();
                run.record(step, [Recording::new("x", TensorView::vector(&now[1..]))]).unwrap();
                _ = (logged.insert(step, now[0]), recorded.insert(step, now[1]));
            }
            let before = run.steps().unwrap();
            run.commit(step, State::new()).unwrap();
            let scored = before.into_iter().chain([step]).filter(|step| !logged[step].is_nan());
            let best = scored.min_by(|one, other| logged[one].total_cmp(&logged[other]));
            let bad = bad_since(&logged).into_iter().chain(bad_since(&recorded)).min();
            for run in [&run, &Run::open_readonly(folder.path()).unwrap()] {
                assert_eq!(run.load(Which::Best).ok().map(|it| it.step()), best, "seed {seed}, step {step}");
                assert_eq!(run.timeline().first_bad_step().unwrap(), bad, "seed {seed}, step {step}");
            }
            if rng.u8(..8) == 0 {
                drop(run);
                run = open();
            }
            if rng.u8(..8) == 0 {
                step = rng.choice(run.steps().unwrap()).unwrap();
                run.resume(step).unwrap();
                _ = (logged.split_off(&(step + 1)), recorded.split_off(&(step + 1)));
            }
        }
    }
}
