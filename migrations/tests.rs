//! The runner, with two made-up formats after the first.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::{fs, io};

use super::{Step, migrate, v1_create};
use crate::error::IoContext;
use crate::format::{codec, records};
use crate::store::{RunDir, journal};
use crate::{Error, FORMAT_VERSION, Result, Run};

const STEPS: [Step; 3] = [v1_create::apply, |dir, _| put(dir, "two"), |dir, _| put(dir, "three")];

fn put(dir: &RunDir, name: &str) -> Result<()> {
    dir.replace(name, |file, path| file.write_at(name.as_bytes(), 0).doing("write", path))?;
    dir.sync_dir(&dir.root)
}

/// Passes a number of calls on, and then none, not even those that clean up: as if the process had died.
fn mortal(dir: &RunDir, calls: i64) -> RunDir {
    let left = AtomicI64::new(calls);
    RunDir::hooked(
        &dir.root,
        move |_, _| if left.fetch_sub(1, Relaxed) > 0 { Ok(()) } else { Err(io::Error::other("killed")) },
    )
}

fn format_1() -> (tempfile::TempDir, RunDir) {
    let folder = tempfile::tempdir().unwrap();
    Run::open(folder.path()).unwrap().close().unwrap();
    let dir = RunDir::new(folder.path()).unwrap();
    (folder, dir)
}

/// How many of the made-up steps have left their work.
fn done(dir: &RunDir) -> u32 {
    let whole = |name: &&str| fs::read(dir.path(name)).is_ok_and(|bytes| bytes == name.as_bytes());
    ["two", "three"].into_iter().take_while(whole).count() as u32
}

#[test]
fn a_dry_run_changes_nothing_and_a_live_run_is_not_migrated() {
    let (_folder, dir) = format_1();
    let live = Run::open(&dir.root).unwrap();
    assert_eq!(migrate(&dir, &STEPS, true).unwrap(), 1);
    assert!(matches!(migrate(&dir, &STEPS, false), Err(Error::Locked { .. })));
    live.close().unwrap();
    assert_eq!((migrate(&dir, &STEPS, true).unwrap(), done(&dir)), (1, 0));

    assert_eq!((migrate(&dir, &STEPS, false).unwrap(), done(&dir)), (1, 2));
    assert!(matches!(Run::open(&dir.root), Err(Error::NewerFormat { found: 3, .. })));
}

/// A kill can leave a migrated journal beside the old `FORMAT`, which an older build must not take for damage.
#[test]
fn a_newer_journal_is_refused_whatever_the_format_file_says() {
    let (_folder, dir) = format_1();
    let (header, path) = (journal::header(&dir).unwrap(), dir.path(RunDir::JOURNAL));
    let (newer, _) = codec::frame(&records::JournalHeader { format: FORMAT_VERSION + 1, ..header });
    let bytes = [&newer[..], &fs::read(&path).unwrap()[newer.len()..]].concat();
    fs::write(&path, &bytes).unwrap();
    let errors = [Run::open(&dir.root).err(), Run::open_readonly(&dir.root).err(), Run::repair(&dir.root).err()];
    assert!(errors.iter().all(|error| matches!(error, Some(Error::NewerFormat { .. }))), "{errors:?}");

    fs::remove_file(dir.path(RunDir::FORMAT)).unwrap();
    assert!(Run::open(&dir.root).is_err() && Run::repair(&dir.root).is_err());
    assert!(fs::read(&path).unwrap() == bytes);
}

#[test]
fn a_migration_that_is_cut_off_anywhere_can_be_finished() {
    let mut reached = Vec::new();
    for calls in 0.. {
        let (_folder, dir) = format_1();
        let before = fs::read_to_string(dir.path(RunDir::FORMAT)).unwrap();
        let finished = migrate(&mortal(&dir, calls), &STEPS, false).is_ok();
        let version = migrate(&dir, &STEPS, true).unwrap();
        assert!(version <= 1 + done(&dir), "FORMAT is ahead of the work after {calls} calls");
        reached.push(version);

        assert_eq!((migrate(&dir, &STEPS, false).unwrap(), done(&dir)), (version, 2));
        assert_eq!(fs::read_to_string(dir.path(RunDir::FORMAT)).unwrap(), before.replace("format 1", "format 3"));
        if finished {
            break;
        }
    }
    reached.dedup();
    assert_eq!(reached, [1, 2, 3]);
}
