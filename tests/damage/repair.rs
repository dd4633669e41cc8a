//! `repair` saves what can be saved, and destroys nothing.

use std::fs;
use std::path::Path;

use lastgood::{Error, ErrorKind, Repair, Run};

use crate::support::*;

/// Repairs the run, and checks that neither that nor the next writer destroys anything.
#[track_caller]
fn repaired(path: &Path, check: impl FnOnce(&Run)) -> Repair {
    let (journal, packs) = (fs::read(path.join("journal")).ok(), files(&path.join("packs")));
    let repair = Run::repair(path).unwrap();
    if repair.rebuilt.contains(&path.join("journal")) {
        assert!(repair.old_journal.as_ref().map(|old| fs::read(old).unwrap()) == journal);
    }
    assert!(repair.remaining.findings.is_empty(), "{repair:?}");
    let run = Run::open(path).unwrap();
    check(&run);
    run.resume(lastgood::Which::Newest).unwrap();
    run.commit(10, state(10, &weights(10))).unwrap();
    run.close().unwrap();
    read_checkpoint(&Run::open(path).unwrap(), 10).unwrap();
    let after = files(&path.join("packs"));
    assert!(packs.iter().all(|(file, bytes)| after.get(file) == Some(bytes)), "a pack was changed or deleted");
    assert_whole(path);
    repair
}

#[track_caller]
fn repaired_in_full(path: &Path) -> Repair {
    assert_eq!(Run::open(path).unwrap_err().kind(), ErrorKind::Damage);
    let repair = repaired(path, |run| assert!(read_all(run).is_empty()));
    assert!(repair.lost_entries == 0 && repair.lost.is_empty(), "{repair:?}");
    repair
}

fn holds(steps: &[u64]) -> impl FnOnce(&Run) {
    move |run| {
        assert_eq!(run.steps().unwrap(), steps);
        steps.iter().for_each(|&step| read_checkpoint(run, step).unwrap());
        assert_eq!(run.dataset("train").unwrap().rows(), 1000);
    }
}

/// Bytes of the journal entry that committed a step: the id of its pack.
fn in_commit(path: &Path, step: u64) -> [u8; 8] {
    let is_its = |(_, held): &(_, Vec<u8>)| memchr::memmem::find(held, &weights(step)).is_some();
    let (pack, _) = files(&path.join("packs")).into_iter().find(is_its).unwrap();
    u64::from_str_radix(pack.file_stem().unwrap().to_str().unwrap(), 16).unwrap().to_le_bytes()
}

fn cut_in_last_commit(path: &Path) {
    edit(&path.join("journal"), |bytes| bytes.truncate(memchr::memmem::find(bytes, &in_commit(path, 3)).unwrap()));
}

#[test]
fn whole_trees_make_up_for_any_journal() {
    let damages: [fn(&Path); 6] = [
        |path| drop(damage(path, &in_commit(path, 2))),
        |path| edit(&path.join("journal"), |bytes| bytes[3] ^= 1),
        |path| edit(&path.join("journal"), Vec::clear),
        |path| fs::remove_file(path.join("journal")).unwrap(),
        |path| _ = fs::copy(sample().1.join("journal"), path.join("journal")).unwrap(),
        cut_in_last_commit,
    ];
    for damage in damages {
        let (_folder, path) = sample();
        damage(&path);
        assert_eq!(repaired_in_full(&path).rebuilt, [path.join("journal")]);
    }
}

#[test]
fn without_trees_every_other_entry_is_saved() {
    let (_folder, path) = sample();
    fs::remove_dir_all(path.join("db")).unwrap();
    damage(&path, &in_commit(&path, 2));
    let repair = repaired(&path, holds(&[1, 3]));
    assert_eq!((repair.lost_entries, &*repair.lost[0]), (1, "the checkpoint of step 2"));
}

#[test]
fn without_trees_a_wiped_start_counts_as_lost() {
    let (_folder, path) = sample();
    fs::remove_dir_all(path.join("db")).unwrap();
    edit(&path.join("journal"), |bytes| bytes[..150].fill(0));
    let repair = repaired(&path, holds(&[1, 2, 3]));
    assert!(repair.lost.iter().any(|lost| lost.contains("the config of attempt 1")), "{repair:?}");
}

#[test]
fn a_cut_journal_with_damaged_trees_names_the_loss() {
    let (_folder, path) = sample();
    cut_in_last_commit(&path);
    edit(&path.join("db/db"), |bytes| bytes[100] ^= 1);
    let repair = repaired(&path, holds(&[1, 2]));
    assert!(repair.lost_entries > 0 && !repair.lost.is_empty(), "{repair:?}");
}

#[test]
fn a_cut_that_nothing_attests_still_keeps_its_packs() {
    let (_folder, path) = sample();
    cut_in_last_commit(&path);
    fs::remove_dir_all(path.join("db")).unwrap();
    assert!(repaired(&path, holds(&[1, 2])).old_journal.is_some());
}

#[test]
fn format_is_written_anew() {
    let damages: [fn(&Path); 3] = [
        |file| fs::remove_file(file).unwrap(),
        |file| edit(file, |bytes| bytes[0] ^= 1),
        |file| edit(file, |bytes| bytes.truncate(bytes.len() - 4)),
    ];
    for damage in damages {
        let (_folder, path) = sample();
        damage(&path.join("FORMAT"));
        assert_eq!(repaired_in_full(&path).rebuilt, [path.join("FORMAT")]);
    }
}

#[test]
fn a_run_without_format_and_journal_is_not_started_afresh() {
    let (_folder, path) = sample();
    ["FORMAT", "journal"].iter().for_each(|name| fs::remove_file(path.join(name)).unwrap());
    assert_eq!(repaired_in_full(&path).rebuilt.len(), 2);
}

#[test]
fn with_nothing_to_save_nothing_changes() {
    let (_folder, path) = sample();
    fs::remove_dir_all(path.join("db")).unwrap();
    edit(&path.join("journal"), |bytes| bytes.fill(0));
    let before = files(&path);
    assert_eq!(Run::repair(&path).unwrap_err().kind(), ErrorKind::Damage);
    assert!(before == files(&path));
}

#[test]
fn a_healthy_run_is_unchanged_and_a_live_one_is_refused() {
    let (_folder, path) = sample();
    let kept = || Vec::from_iter(files(&path).into_iter().filter(|(file, _)| !file.starts_with(path.join("db"))));
    let before = kept();
    let repair = Run::repair(&path).unwrap();
    assert!(repair.rebuilt.is_empty() && repair.old_journal.is_none() && before == kept());
    let _writer = Run::open(&path).unwrap();
    assert!(matches!(Run::repair(&path), Err(Error::Locked { .. })));
}
