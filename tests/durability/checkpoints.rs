//! What a commit stores, and what a resume makes of damage.

use std::collections::BTreeSet;

use lastgood::{Error, ErrorKind, Options, Run, Warning, Which};

use crate::support::*;

const MIB: usize = 1 << 20;

#[test]
fn only_changed_chunks_are_stored_again() {
    let (_folder, path) = place();
    // Large enough for several threads and direct writes, and not a whole number of blocks.
    let original = noise(1, 17 * MIB + 5001);
    let mut changed = original.clone();
    changed[3 * MIB] ^= 1;
    let run = Run::open(&path).unwrap();
    run.commit(1, state(1, &original)).unwrap();
    run.commit(2, state(2, &changed)).unwrap();
    assert_packed(&path, (original.len() + 2000 + MIB) as u64);
    run.close().unwrap();

    let run = Run::open(&path).unwrap();
    run.commit(3, state(3, &changed)).unwrap();
    assert_packed(&path, (original.len() + 2000 + MIB) as u64);
    for (step, weights) in [(1, &original), (2, &changed), (3, &changed)] {
        assert_holds(&run.load(step).unwrap(), step, weights);
    }
}

#[test]
fn without_an_inline_limit_everything_is_in_the_trees() {
    let (_folder, path) = place();
    let weights = noise(1, 5 * MIB + 1);
    let run = Options::new().inline_limit_bytes(usize::MAX).open(&path).unwrap();
    run.commit(1, state(1, &weights)).unwrap();
    run.close().unwrap();
    assert!(files(&path.join("packs")).is_empty());
    assert_holds(&Run::open(&path).unwrap().load(1).unwrap(), 1, &weights);
    assert_whole(&path);
}

#[test]
fn an_asynchronous_commit_captures_at_the_call() {
    let (_folder, path) = place();
    let (run, mut weights) = (Run::open(&path).unwrap(), vec![0; 2 * MIB]);
    for step in 1..=3 {
        weights.copy_from_slice(&noise(step, 2 * MIB));
        run.commit_async(step, state(step, &weights)).unwrap();
        weights.fill(0);
    }
    run.close().unwrap();
    let run = Run::open_readonly(&path).unwrap();
    for step in 1..=3 {
        assert_holds(&run.load(step).unwrap(), step, &noise(step, 2 * MIB));
    }
}

#[test]
fn the_same_step_replaces_the_newest_checkpoint() {
    let (_folder, path) = trained(2);
    let run = Run::open(&path).unwrap();
    run.commit(2, state(2, &weights(9))).unwrap();
    assert_eq!(run.steps().unwrap(), [1, 2]);
    assert_holds(&run.load(2).unwrap(), 2, &weights(9));
}

#[test]
fn an_earlier_step_needs_a_resume() {
    let (_folder, path) = trained(3);
    let run = Run::open(&path).unwrap();
    let refused = run.commit(2, state(2, &weights(9)));
    assert!(matches!(refused, Err(Error::StepBehind { step: 2, newest: 3, .. })));
    assert_trained(&run, 3);
    run.resume(1).unwrap();
    train(&run, [2]);
    assert_trained(&run, 2);
    assert_holds(&run.timeline_of(1).unwrap().load(3).unwrap(), 3, &weights(3));
}

#[test]
fn a_damaged_newest_checkpoint_is_skipped_with_a_warning() {
    let (_folder, path) = trained(3);
    let pack = damage_pack(&path, &weights(3));
    let findings = Run::verify(&path, |_, _| ()).unwrap().findings;
    assert_eq!(findings.len(), 1);
    assert_eq!((&findings[0].file, &findings[0].steps), (&pack, &BTreeSet::from([3])));

    let run = Run::open(&path).unwrap();
    assert_eq!(run.resume(3).unwrap_err().kind(), ErrorKind::Damage);
    assert_holds(&run.resume(Which::Newest).unwrap().unwrap(), 2, &weights(2));
    assert!(matches!(run.take_warnings()[..], [Warning::SkippedCheckpoint { step: 3, .. }]));
}

#[test]
fn a_resume_fails_if_no_checkpoint_is_whole() {
    let (_folder, path) = trained(2);
    damage_pack(&path, &weights(1));
    std::fs::remove_file(damage_pack(&path, &weights(2))).unwrap();
    let run = Run::open(&path).unwrap();
    assert!(matches!(run.resume(Which::Newest), Err(Error::NoWholeCheckpoint { .. })));
    assert_eq!(run.steps().unwrap(), [1, 2]);
}

#[test]
fn a_new_commit_does_not_inherit_old_damage() {
    let (_folder, path) = trained(1);
    damage_pack(&path, &weights(1));
    let run = Run::open(&path).unwrap();
    run.commit(2, state(2, &weights(1))).unwrap();
    run.close().unwrap();
    assert_holds(&Run::open_readonly(&path).unwrap().load(2).unwrap(), 2, &weights(1));
}
