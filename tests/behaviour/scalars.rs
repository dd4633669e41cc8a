//! Scalars, attempts and the comparison of repeated steps.

use std::ops::RangeInclusive;

use lastgood::{Error, Options, Run, State, Value, Warning, Which};

use crate::support::{crash, fresh, refused};

fn train(run: &Run, steps: RangeInclusive<u64>, offset: f64) {
    for step in steps {
        run.log(step, [("loss", step as f64 + offset)]).unwrap();
        run.log_gauges(step, [("seconds", fastrand::f64())]).unwrap();
    }
}

/// A run that committed step 2, crashed after step 5 and has resumed.
fn resumed() -> (tempfile::TempDir, Run) {
    let (folder, run) = fresh();
    train(&run, 1..=2, 0.0);
    run.commit(2, State::new()).unwrap();
    train(&run, 3..=5, 0.0);
    let run = crash(run);
    assert_eq!(run.resume(Which::Newest).unwrap().unwrap().step(), 2);
    (folder, run)
}

#[test]
fn steps_come_back_sorted_with_their_last_value() {
    let (_folder, run) = fresh();
    for (step, value) in [(5, 1.0), (5, 2.0), (u64::MAX, 3.0), (0, 4.0), (1 << 40, 5.0), (5, 6.0)] {
        run.log(step, [("a", value)]).unwrap();
    }
    let series = run.scalars("a").unwrap();
    assert_eq!((series.steps, series.values), (vec![0, 5, 1 << 40, u64::MAX], vec![4.0, 6.0, 5.0, 3.0]));
    assert_eq!(run.timeline().scalars_in("a", 1..=5).unwrap().values, [6.0]);
    refused!(run.scalars("b"), Error::Unknown { known, .. } if known == ["a"]);
    refused!(run.log(1, [("", 1.0)]), Error::Invalid(_));
}

#[test]
fn many_flushes_lose_and_repeat_nothing() {
    let (_folder, run) = fresh();
    for step in 0..4000 {
        run.log(step, [("a", step as f64), ("ab", -1.0)]).unwrap();
        if step < 200 || step % 100 == 0 {
            run.flush().unwrap();
        }
    }
    let run = crash(run);
    run.log(0, [("ab", f64::NAN)]).unwrap();
    assert_eq!(run.scalars("a").unwrap().values, (0..4000).map(f64::from).collect::<Vec<_>>());
    assert!(run.scalars("ab").unwrap().values[0].is_nan());
    assert_eq!(run.timeline().scalar_names().unwrap(), ["a", "ab"]);
}

#[test]
fn a_resume_cuts_the_timeline_and_keeps_the_old_one() {
    let (_folder, run) = resumed();
    assert_eq!(run.scalars("loss").unwrap().steps, [1, 2]);
    train(&run, 3..=3, 0.5);
    assert_eq!(run.scalars("loss").unwrap().values, [1.0, 2.0, 3.5]);
    assert_eq!(run.timeline_of(1).unwrap().scalars("loss").unwrap().values, [1.0, 2.0, 3.0, 4.0, 5.0]);
    let attempts: Vec<_> = run.attempts().unwrap().iter().map(|attempt| (attempt.id, attempt.resumed_from)).collect();
    assert_eq!(attempts, [(1, None), (2, Some(2))]);
    refused!(run.timeline_of(3), Error::Unknown { .. });
}

#[test]
fn repeated_steps_are_counted_and_gauges_are_exempt() {
    let (_folder, run) = resumed();
    train(&run, 3..=7, 0.0);
    assert!(run.take_warnings().is_empty());
    assert_eq!(run.attempts().unwrap()[1].repeated, 3);
    assert!(run.scalars("seconds").unwrap().gauge);
}

#[test]
fn the_first_difference_warns_once_and_is_stored() {
    let (_folder, run) = resumed();
    train(&run, 3..=3, 0.0);
    train(&run, 4..=5, 0.5);
    let warnings = run.take_warnings();
    let [Warning::NotRepeated(found)] = &warnings[..] else { panic!("{warnings:?}") };
    assert_eq!((found.step, found.name.as_str(), found.before, found.now), (4, "loss", 4.0, 4.5));
    let attempt = crash(run).attempts().unwrap().remove(1);
    assert_eq!((attempt.repeated, attempt.difference.unwrap().step), (1, 4));
}

#[test]
fn a_restart_without_a_checkpoint_is_compared_too() {
    let (_folder, run) = fresh();
    assert!(run.resume(Which::Newest).unwrap().is_none());
    train(&run, 1..=3, 0.0);
    let run = crash(run);
    assert!(run.resume(Which::Newest).unwrap().is_none());
    train(&run, 1..=1, 0.5);
    assert_eq!(run.scalars("loss").unwrap().values, [1.5]);
    assert!(matches!(run.take_warnings()[..], [Warning::NotRepeated(_)]));
}

#[test]
fn a_changed_config_draws_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let warnings = |batch| {
        let config = Value::map([("batch", Value::Int(batch)), ("seed", Value::Int(1))]);
        Options::new().config(config).open(folder.path()).unwrap().take_warnings()
    };
    assert!(warnings(32).is_empty() && warnings(32).is_empty());
    let changed = warnings(64);
    assert!(matches!(&changed[..], [Warning::ConfigChanged { changes, .. }] if changes == &["batch: 32 -> 64"]));
    assert!(warnings(64).is_empty());
}

#[test]
fn a_summary_agrees_with_the_values_through_resumes_and_late_values() {
    for seed in 0..20 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let (run, mut step) = (Run::open(folder.path()).unwrap(), 0);
        for _ in 0..200 {
            step += 1;
            let value = [f64::NAN, f64::INFINITY].get(random.usize(..30)).copied().unwrap_or(random.f64());
            run.log(step, [("steady", value)]).unwrap();
            run.log(step - u64::from(random.u8(..20) == 0) * random.u64(..step), [("late", value)]).unwrap();
            match random.u8(..40) {
                0 => run.commit(step, lastgood::State::new()).unwrap(),
                1 => step = run.resume(lastgood::Which::Newest).unwrap().map_or(0, |it| it.step()),
                2 => run.flush().unwrap(),
                _ => {}
            }
        }
        let summaries = run.timeline().scalar_summaries().unwrap();
        assert!(summaries.iter().map(|it| &it.name).eq(&run.timeline().scalar_names().unwrap()));
        for it in summaries {
            let series = run.scalars(&it.name).unwrap();
            let [min, max] = [f64::min, f64::max].map(|pick| series.values.iter().copied().reduce(pick).unwrap());
            let expected = (series.steps.last().unwrap(), series.values.last().unwrap(), min, max);
            assert_eq!(format!("{:?}", (it.step, it.last, it.min, it.max)), format!("{expected:?}"), "seed {seed}");
        }
    }
}
