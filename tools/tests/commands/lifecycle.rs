//! `fork`, `gc`, `repair` and `migrate`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use lastgood::{Goal, Retention};
use serde_json::json;
use tempfile::tempdir;

use super::*;

/// An open run with other weights at each of six steps, and its lowest loss at step 2.
fn six_steps(path: &Path) -> Run {
    let retention = Retention::new().keep_last(6).keep_best("val:loss", Goal::Min);
    let run = Options::new().retention(retention).open(path).unwrap();
    for step in 1..=6u64 {
        run.log(step, [("val:loss", step.abs_diff(2) as f64)]).unwrap();
        run.commit(step, State::new().put("weights", TensorView::vector(&vec![step as f32; 50_000]))).unwrap();
    }
    run
}

fn steps(path: &Path) -> Vec<u64> {
    Run::open_readonly(path).unwrap().steps().unwrap()
}

pub fn largest_pack(run: &Path) -> PathBuf {
    let packs = fs::read_dir(run.join("packs")).unwrap().map(|entry| entry.unwrap().path());
    packs.max_by_key(|path| path.metadata().unwrap().len()).unwrap()
}

pub fn flip_middle(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn fork_links_or_copies_a_live_run_and_show_gives_the_lineage() {
    let folder = tempdir().unwrap();
    let (dir, run) = (folder.path(), six_steps(&folder.path().join("run")));
    assert_has(&lastgood(dir, "fork run best --step best", 0).0, &["at step 2 into best"]);
    assert_eq!(report(dir, "fork run backup --copy", 0)["step"], 6);
    let links = |name| largest_pack(&dir.join(name)).metadata().unwrap().nlink();
    assert_eq!((links("best"), links("backup")), (2, 1));
    assert_has(&lastgood(dir, "fork run best", 2).1, &["not a new or empty folder"]);
    assert_has(&lastgood(dir, "fork run other --step 9", 2).1, &["step 9"]);
    assert_has(&lastgood(dir, "fork run other --step last", 2).1, &["good or best"]);

    run.resume(1).unwrap();
    assert_eq!(report(dir, "fork run cut-off --attempt 1 --step good", 0)["step"], 6);
    drop(run);
    fs::remove_dir_all(dir.join("run")).unwrap();
    lastgood(dir, "verify best", 0);
    assert_eq!(steps(&dir.join("best")), [1, 2]);
    assert_has(&lastgood(dir, "show best", 0).0, &["Forked from", "/run at step 2"]);
    assert!(report(dir, "show best", 0)["attempts"][1]["forked_from"].as_str().unwrap().ends_with("/run"));

    fs::rename(dir.join("backup"), dir.join(".backup.forking")).unwrap();
    assert_eq!(report(dir, "ls", 0)["runs"].as_array().unwrap().len(), 2);
}

#[test]
fn gc_does_what_its_dry_run_says() {
    let folder = tempdir().unwrap();
    let (dir, run) = (folder.path(), six_steps(&folder.path().join("run")));
    let line = "gc run --keep-last 1 --keep-every 4 --keep-best val:loss:min";
    assert_has(&lastgood(dir, &format!("{line} --dry-run"), 0).0, &["Would remove", "of attempt 1: 1, 3, 5"]);
    let mut plan = report(dir, &format!("{line} --dry-run"), 0);
    lastgood(dir, line, 2);
    run.close().unwrap();
    for (options, message) in [("--keep-best loss:min", "val:loss"), ("--keep-best loss", "min or max")] {
        assert_has(&lastgood(dir, &format!("gc run {options}"), 2).1, &[message]);
    }
    assert_has(&lastgood(dir, "gc run", 0).0, &["nothing to remove"]);
    assert_eq!(steps(&dir.join("run")).len(), 6);

    plan["dry_run"] = false.into();
    assert_eq!(report(dir, line, 0), plan);
    assert_eq!(steps(&dir.join("run")), [2, 4, 6]);
    lastgood(dir, "verify run", 0);
}

#[test]
fn gc_drops_what_a_resume_cut_off() {
    let dir = tempdir().unwrap();
    resumed_run(&dir.path().join("run")).close().unwrap();
    let plan = report(dir.path(), "gc run --abandoned --old-epochs --values", 0);
    assert_eq!(plan["checkpoints"], json!([{ "attempt": 1, "step": 3 }, { "attempt": 1, "step": 4 }]));
    assert_eq!(plan["value_count"], 2);
}

#[test]
fn repair_rebuilds_a_journal_and_owns_up_to_what_it_cannot_save() {
    let folder = tempdir().unwrap();
    let (dir, run) = (folder.path(), folder.path().join("run"));
    six_steps(&run).close().unwrap();
    assert_has(&lastgood(dir, "repair run", 0).0, &["needed no repair", "whole"]);
    lastgood(dir, "fork run bare --copy", 0);

    flip_middle(&run.join("journal"));
    assert_has(&lastgood(dir, "verify run", 1).0, &["lastgood repair run"]);
    assert_has(&lastgood(dir, "repair run", 0).0, &["Rebuilt", "journal.damaged-", "whole"]);
    assert_eq!(steps(&run).len(), 6);

    flip_middle(&largest_pack(&run));
    assert!(!lastgood(dir, "verify run", 1).0.contains("repair"));
    assert_eq!(report(dir, "repair run", 1)["remaining"]["whole"], false);

    fs::remove_dir_all(dir.join("bare/db")).unwrap();
    flip_middle(&dir.join("bare/journal"));
    assert_has(&lastgood(dir, "repair bare", 1).0, &["Journal entries lost"]);
}

#[test]
fn migrate_leaves_a_current_run_alone_and_refuses_a_newer_one() {
    let dir = tempdir().unwrap();
    let _live = resumed_run(&dir.path().join("run"));
    assert_has(&lastgood(dir.path(), "migrate run", 0).0, &["format 2"]);
    assert_eq!(
        report(dir.path(), "migrate run --dry-run", 0),
        json!({ "dry_run": true, "from_format": 2, "to_format": 2 })
    );
    fs::write(dir.path().join("run/FORMAT"), "lastgood format 99\n").unwrap();
    assert_has(&lastgood(dir.path(), "migrate run", 2).1, &["99"]);
}

#[test]
fn none_of_them_creates_a_run() {
    let dir = tempdir().unwrap();
    for line in ["fork RUN new", "gc RUN", "repair RUN", "migrate RUN"] {
        assert_has(&lastgood(dir.path(), &line.replace("RUN", "gone"), 2).1, &["gone does not exist"]);
        assert_has(&lastgood(dir.path(), &line.replace("RUN", "."), 2).1, &["is not a lastgood run"]);
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}
