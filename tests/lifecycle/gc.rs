//! What `gc` plans, removes and leaves.

use std::path::Path;

use lastgood::debugger::{Command, Position, Recording, StreamKind};
use lastgood::pages::{Layout, Page};
use lastgood::{Error, Gc, GcPlan, Goal, Run, Summary, TensorView, Value};

use crate::support::*;

/// Runs a gc, after checking that its dry run changes nothing and plans the same.
fn collect(path: &Path, choose: impl FnOnce(&mut Gc)) -> GcPlan {
    let mut gc = Gc::default();
    choose(&mut gc);
    let (before, bytes, status) = (files(path), pack_bytes(path), Summary::read(path).unwrap().status);
    gc.dry_run = true;
    let planned = Run::gc(path, &gc).unwrap();
    assert!(files(path) == before, "the dry run changed a file");
    gc.dry_run = false;
    assert_eq!(Run::gc(path, &gc).unwrap(), planned);
    assert_eq!(pack_bytes(path), bytes - planned.bytes);
    assert_eq!(Summary::read(path).unwrap().status, status);
    assert_eq!(Run::gc(path, &gc).unwrap(), GcPlan::default());
    assert_whole(path);
    planned
}

#[test]
fn by_default_only_debris_goes() {
    let (_folder, path) = place();
    with_abandoned_attempt(&Run::open(&path).unwrap());
    assert_eq!(collect(&path, |_| ()), GcPlan::default());
    std::fs::write(path.join("packs/0000000000000001.pack"), b"half a commit").unwrap();
    Run::gc(&path, &Gc::default()).unwrap();
    assert_packed(&path, 6 * PACKED);
}

#[test]
fn a_retention_is_applied_afterwards() {
    let (_folder, path) = trained(5);
    let plan = collect(&path, |gc| gc.retention = last(1).keep_every(2));
    assert_eq!((plan.checkpoints, plan.bytes / PACKED), (vec![(1, 1), (1, 3)], 2));
    assert_keeps(&Run::open(&path).unwrap(), &[2, 4, 5]);
}

#[test]
fn abandoned_attempts_go_and_the_timeline_stays() {
    let (_folder, path) = place();
    with_abandoned_attempt(&Run::open(&path).unwrap());
    let plan = collect(&path, |gc| gc.abandoned = true);
    assert_eq!((plan.checkpoints, plan.scalars, plan.bytes / PACKED), (vec![(1, 3), (1, 4), (1, 5)], 3, 3));
    let run = Run::open(&path).unwrap();
    assert_eq!(run.scalars("loss").unwrap().values, [1.0, 0.5, 7.0]);
    assert_eq!(run.timeline_of(1).unwrap().scalars("loss").unwrap().steps, [1, 2]);
    assert_holds(&run.load(3).unwrap(), 3, &weights(103));
}

#[test]
fn positions_never_rewind() {
    let (_folder, path) = place();
    let run = Run::open(&path).unwrap();
    train(&run, 1..=2);
    (3..6).for_each(|step| _ = run.stream(StreamKind::Data).put(step, Value::from("x".repeat(50_000))).unwrap());
    run.resume(1).unwrap();
    run.close().unwrap();
    assert_eq!(collect(&path, |gc| gc.abandoned = true).events, 3);
    let run = Run::open(&path).unwrap();
    let (stream, next) = (run.stream(StreamKind::Data), Position::new(0, 3));
    assert_eq!(stream.put(2, Value::Int(1)).unwrap(), next);
    run.flush().unwrap();
    assert_eq!(Vec::from_iter(stream.read(Position::default(), 9).unwrap().iter().map(|event| event.position)), [next]);
}

#[test]
fn old_epochs_go_but_watchpoints_stay() {
    let (_folder, path) = place();
    let run = Run::open(&path).unwrap();
    run.watch("tensor_overflow".parse().unwrap()).unwrap();
    (1..=3).for_each(|step| _ = run.stream(StreamKind::Data).put(step, Value::Int(0)).unwrap());
    run.stream(StreamKind::Data).clean().unwrap();
    let kept = run.stream(StreamKind::Data).put(4, Value::Int(0)).unwrap();
    run.close().unwrap();
    assert_eq!(collect(&path, |gc| gc.old_epochs = true).events, 3);
    let run = Run::open(&path).unwrap();
    let events = run.stream(StreamKind::Data).read(Position::default(), 9).unwrap();
    assert_eq!(Vec::from_iter(events.iter().map(|event| (event.position, event.step))), [(kept, 4)]);
    assert_eq!(run.timeline().recordings().watchpoints().unwrap().len(), 1);
}

#[test]
fn a_replaced_data_sets_packs_go() {
    let (_folder, path) = place();
    let run = Run::open(&path).unwrap();
    write_dataset(&run, 1.0);
    let old = packs(&path);
    let entries = write_dataset(&run, 2.0);
    run.close().unwrap();
    collect(&path, |_| ());
    assert!(!old.is_empty() && !old.iter().any(|pack| pack.exists()));
    assert_eq!(read_dataset(&Run::open(&path).unwrap()), entries);
}

#[test]
fn a_best_that_scores_nothing_is_refused() {
    let (_folder, path) = trained(3);
    Run::open(&path).unwrap().log(9, [("late", 1.0)]).unwrap();
    for (name, why) in [("los", "there is no scalar los"), ("late", "no value at any checkpoint")] {
        let mut gc = Gc::default();
        gc.retention = last(1).keep_best(name, Goal::Max);
        assert!(Run::gc(&path, &gc).unwrap_err().to_string().contains(why));
    }
    assert_keeps(&Run::open(&path).unwrap(), &[1, 2, 3]);
}

#[test]
fn a_shard_in_another_folder_is_not_counted_as_freed() {
    let (folder, path) = place();
    let (run, outside, mut page) = (Run::open(&path).unwrap(), folder.path().join("outside"), Page::new());
    (0..3000).for_each(|row| page.push_row([(0, row as f32)]));
    let mut writer = run.create_dataset("d", &Layout::new().shard_dirs([&outside])).unwrap();
    writer.push(page.view()).unwrap();
    writer.finish().unwrap();
    let (links, before) = (packs(&path), files(&outside));
    write_dataset(&run, 2.0);
    run.close().unwrap();
    assert_eq!(Run::gc(&path, &Gc::default()).unwrap().bytes, 0);
    assert!(!links.is_empty() && !links.iter().any(|link| link.is_symlink()));
    assert!(!before.is_empty() && files(&outside) == before);
}

#[test]
fn a_replay_without_the_values_says_so() {
    let (_folder, path) = place();
    let run = Run::open(&path).unwrap();
    for step in 0..2 {
        let values = [1.0 + 99.0 * step as f32; 5000];
        run.record(step, [Recording::new("fc.weight", TensorView::vector(&values)).values(true)]).unwrap();
    }
    run.close().unwrap();
    let codes = || {
        let run = Run::open_readonly(&path).unwrap();
        let mut debugger = run.timeline().debugger().unwrap();
        debugger.send(Command::Watch("weight_change_too_large".parse().unwrap())).unwrap();
        debugger.send(Command::Run(-1)).unwrap();
        Vec::from_iter(debugger.hits().unwrap().iter().map(|hit| (hit.step, hit.error_code.bits())))
    };
    assert_eq!(codes(), [(1, 0)]);
    assert_eq!(collect(&path, |gc| gc.values = true).value_bytes, 40_000);
    assert_eq!((codes(), pack_bytes(&path)), (vec![(1, 32)], 0));
}

#[test]
fn a_live_run_can_only_be_planned_for_and_a_missing_one_is_not_created() {
    let (_folder, path) = place();
    let mut gc = Gc::default();
    gc.retention = last(1);
    assert!(matches!(Run::gc(&path, &gc), Err(Error::NotFound { .. })) && !path.exists());
    let run = Run::open(&path).unwrap();
    train(&run, 1..=2);
    assert!(matches!(Run::gc(&path, &gc), Err(Error::Locked { .. })));
    gc.dry_run = true;
    assert_eq!(Run::gc(&path, &gc).unwrap().checkpoints, [(1, 1)]);
}
