//! Which checkpoints stay, and what the rest give back.

use lastgood::{Error, Goal, Options, Retention, Run, TensorView, Warning, Which};

use crate::support::*;

#[test]
fn each_rule_keeps_what_it_names_and_the_newest() {
    let rules: [(_, &[u64]); 5] = [
        (Retention::new(), &[1, 2, 3, 4, 5, 6, 7]),
        (last(2), &[6, 7]),
        (Retention::new().keep_every(3), &[3, 6, 7]),
        (Retention::new().keep_best("loss", Goal::Max), &[1, 7]),
        (last(3).keep_every(4).keep_best("loss", Goal::Max), &[1, 4, 5, 6, 7]),
    ];
    for (retention, kept) in rules {
        let (_folder, path) = place();
        let run = keeping(&path, retention);
        train(&run, 1..=7);
        assert_keeps(&run, kept);
        assert_packed(&path, kept.len() as u64 * PACKED);
        assert_eq!(run.scalars("loss").unwrap().steps.len(), 7);
        assert!(run.take_warnings().is_empty());
    }
}

#[test]
fn a_large_pack_is_unlinked_by_the_commit_and_let_go_of_by_the_close() {
    let (_folder, path) = place();
    let run = keeping(&path, last(1));
    for step in 1..=3 {
        let weights = Vec::from_iter((0..2_200_000i64).map(|it| it * step));
        run.commit(step as u64, lastgood::State::new().put("weights", TensorView::vector(&weights))).unwrap();
        let packs = std::fs::read_dir(path.join("packs")).unwrap();
        assert!(packs.map(|pack| pack.unwrap().metadata().unwrap().len()).sum::<u64>() < 18_000_000);
    }
    run.close().unwrap();
    let open = std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|it| it.unwrap().path().read_link().ok());
    assert_eq!(open.filter(|file| file.starts_with(path.join("packs"))).count(), 0);
}

#[test]
fn a_count_of_zero_is_refused_before_anything_is_created() {
    let (_folder, path) = place();
    for retention in [last(0), Retention::new().keep_every(0)] {
        assert!(matches!(Options::new().retention(retention).open(&path), Err(Error::Invalid(_))));
    }
    assert!(!path.exists());
}

#[test]
fn the_rules_apply_only_to_the_handle_that_was_given_them() {
    let (_folder, path) = place();
    train(&keeping(&path, last(1)), 1..=3);
    let run = Run::open(&path).unwrap();
    train(&run, 4..=5);
    assert_keeps(&run, &[3, 4, 5]);
}

#[test]
fn the_last_good_outlives_any_number_of_bad_ones() {
    let (_folder, path) = place();
    let run = keeping(&path, last(1));
    train(&run, 1..=3);
    for step in 4..=8 {
        run.log(step, [("loss", f64::NAN)]).unwrap();
        run.commit(step, state(step, &weights(step))).unwrap();
    }
    assert_keeps(&run, &[3, 8]);
    assert_eq!(run.load(Which::Good).unwrap().step(), 3);
}

#[test]
fn the_best_is_scored_before_or_after_its_commit_and_nan_never_wins() {
    let scores = [f64::NAN, 3.0, 1.0, -f64::NAN, 9.0, 1.0, 9.0, 4.0];
    for (goal, best) in [(Goal::Min, 3), (Goal::Max, 5)] {
        for before in [true, false] {
            let (_folder, path) = place();
            let run = keeping(&path, last(2).keep_best("score", goal));
            for (step, score) in (1..).zip(scores) {
                let log = |now: bool| now.then(|| run.log(step, [("score", score)]).unwrap());
                log(before);
                run.commit_async(step, state(step, &weights(step))).unwrap();
                log(!before);
            }
            assert_keeps(&run, &[best, 7, 8]);
            assert_eq!(Run::open_readonly(&path).unwrap().load(Which::Best).unwrap().step(), best);
        }
    }
}

#[test]
fn a_name_that_never_matches_warns_once() {
    for steps in [1, 5] {
        let (_folder, path) = place();
        let run = keeping(&path, Retention::new().keep_best("los", Goal::Min));
        train(&run, 1..=steps);
        run.close().unwrap();
        let warnings = run.take_warnings();
        assert!(
            matches!(&warnings[..], [Warning::NoBest { name, logged, .. }] if name == "los" && logged == &["loss"])
        );
    }
}

#[test]
fn abandoned_attempts_are_untouched() {
    let (_folder, path) = place();
    with_abandoned_attempt(&Run::open(&path).unwrap());
    let run = keeping(&path, last(1));
    train(&run, 4..=6);
    assert_keeps(&run, &[6]);
    for step in 3..=5 {
        assert_holds(&run.timeline_of(1).unwrap().load(step).unwrap(), step, &weights(step));
    }
}

#[test]
fn the_tensors_of_sessions_snapshots_and_loaded_checkpoints_stay_readable() {
    let (_folder, path) = place();
    let run = keeping(&path, last(1));
    train(&run, [1]);
    let session = run.sessions().start().unwrap().id();
    train(&run, [2]);
    let snapshot = run.sessions().base().snapshot().unwrap();
    train(&run, [3]);
    let loaded = run.load(3).unwrap();
    train(&run, 4..=6);
    assert_holds(&loaded, 3, &weights(3));
    drop(loaded);
    train(&run, [7]);
    assert_packed(&path, 3 * PACKED);
    run.close().unwrap();

    let run = keeping(&path, last(1));
    train(&run, [8]);
    let sessions = run.sessions();
    assert!(sessions.get(session).unwrap().get("weights").unwrap().unwrap().to_bytes().unwrap() == weights(1));
    assert!(sessions.snapshot(snapshot).unwrap().get("weights").unwrap().to_bytes().unwrap() == weights(2));
    sessions.end(session).unwrap();
    train(&run, [9]);
    assert_packed(&path, 2 * PACKED);
}

#[test]
fn a_mostly_dead_pack_is_compacted_under_its_readers() {
    let (_folder, path) = place();
    let run = keeping(&path, last(1));
    commit_with_frozen(&run, 1);
    let reader = Run::open_readonly(&path).unwrap();
    let early = reader.load(1).unwrap();
    commit_with_frozen(&run, 2);
    assert_packed(&path, PACKED + 8000);
    assert!(early.tensor("frozen").unwrap().to_bytes().unwrap() == noise(0, 8000));
    assert!(matches!(early.tensor("weights").unwrap().to_bytes(), Err(Error::Removed { .. })));
    assert_keeps(&run, &[2]);
}

#[test]
fn a_recommitted_step_frees_the_old_one() {
    let (_folder, path) = place();
    let run = Run::open(&path).unwrap();
    (0..4).rev().for_each(|seed| run.commit(1, state(1, &weights(1 + seed))).unwrap());
    assert_keeps(&run, &[1]);
    assert_packed(&path, PACKED);
}

#[test]
fn bytes_that_were_removed_can_be_committed_again() {
    let (_folder, path) = place();
    let run = keeping(&path, last(1));
    train(&run, 1..=3);
    run.commit(4, state(4, &weights(4)).put("old", TensorView::vector(&weights(1)))).unwrap();
    assert!(run.load(4).unwrap().tensor("old").unwrap().to_bytes().unwrap() == weights(1));
    assert_keeps(&run, &[4]);
}
