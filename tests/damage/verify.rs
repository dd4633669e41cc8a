//! `verify` names each damaged file, with what it affects.

use std::fs;
use std::path::Path;

use lastgood::debugger::Recording;
use lastgood::{Finding, Run, TensorView, Warning, Which};

use crate::support::*;

fn findings(path: &Path) -> Vec<Finding> {
    Run::verify(path, |_, _| ()).unwrap().findings
}

#[test]
fn each_damaged_pack_is_named_with_its_steps_and_items() {
    let (_folder, path) = sample();
    assert_whole(&path);
    let expected = [
        (damage(&path, &weights(2)[1000..]), vec![2], "weights"),
        (damage(&path, &activations(3)), vec![], "recorded tensor relu of step 3"),
        (damage(&path, note(1).as_bytes()), vec![], "data events of steps 1 to 1"),
        (damage(&path, &999f32.to_le_bytes()), vec![], "page 0 of data set train"),
    ];
    let before = files(&path);
    let found = findings(&path);
    assert_eq!(found.len(), expected.len(), "{found:?}");
    for (file, steps, item) in expected {
        let finding = found.iter().find(|finding| finding.file == file).unwrap();
        assert!(finding.steps.iter().eq(&steps) && finding.items.iter().eq([item]), "{finding:?}");
    }
    assert!(before == files(&path));
}

#[test]
fn a_missing_pack_of_values_names_every_step() {
    let (_folder, path) = place();
    let run = Run::open(&path).unwrap();
    for step in 1..=LAST {
        run.record(step, [Recording::new("relu", TensorView::vector(&activations(step))).values(true)]).unwrap();
    }
    run.commit(LAST, state(LAST, &weights(LAST))).unwrap();
    fs::remove_file(damage(&path, &activations(1))).unwrap();
    let expected = (1..=LAST).map(|step| format!("recorded tensor relu of step {step}"));
    assert_eq!(findings(&path)[0].items, expected.collect());
}

#[test]
fn a_shared_tensor_names_every_step() {
    let (_folder, path) = place();
    let run = Run::open(&path).unwrap();
    (1..=3).for_each(|step| run.commit(step, state(step, &weights(0))).unwrap());
    damage(&path, &weights(0)[1000..]);
    assert_eq!(findings(&path)[0].steps, [1, 2, 3].into());
}

#[test]
fn a_wrong_run_id_is_blamed_on_format() {
    let (_folder, path) = sample();
    edit(&path.join("FORMAT"), |bytes| bytes.truncate(bytes.len() - 4));
    assert_eq!(findings(&path)[0].file, path.join("FORMAT"));
}

#[test]
fn a_checkpoint_whose_pack_is_missing_or_short_is_not_the_last_good_one() {
    let (_folder, path) = sample();
    fs::remove_file(damage(&path, &weights(3)[1000..])).unwrap();
    let run = Run::open_readonly(&path).unwrap();
    assert_eq!(run.timeline().last_good().unwrap(), Some(2));
    assert_eq!(run.timeline().replay(&[]).unwrap().last_good, Some(2));
    assert!(matches!(run.take_warnings()[..], [Warning::SkippedCheckpoint { step: 3, .. }]));
    edit(&damage(&path, &weights(2)[1000..]), |bytes| bytes.truncate(100));
    let run = Run::open(&path).unwrap();
    assert_eq!(run.resume(Which::Good).unwrap().unwrap().step(), 1);
    assert_eq!(run.take_warnings().len(), 2);
}
