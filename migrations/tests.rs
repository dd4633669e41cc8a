//! The runner, with two made-up formats after the present one.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::{fs, io};

use super::{Step, migrate};
use crate::error::IoContext;
use crate::format::{codec, records};
use crate::store::{RunDir, journal};
use crate::{Error, FORMAT_VERSION, Result, Run};

const NOW: u32 = FORMAT_VERSION;
const STEPS: [Step; 4] = [super::STEPS[0], super::STEPS[1], |dir, _| put(dir, "next"), |dir, _| put(dir, "last")];

fn put(dir: &RunDir, name: &str) -> Result<()> {
    dir.replace(name, |file, path| file.write_at(name.as_bytes(), 0).doing("write", path))?;
    dir.sync_dir(&dir.root)
}

/// Passes a number of calls on, and then none, not even those that clean up: as if the process had died.
pub(super) fn mortal(dir: &RunDir, calls: i64) -> RunDir {
    let left = AtomicI64::new(calls);
    RunDir::hooked(
        &dir.root,
        move |_, _| if left.fetch_sub(1, Relaxed) > 0 { Ok(()) } else { Err(io::Error::other("killed")) },
    )
}

fn new_run() -> (tempfile::TempDir, RunDir) {
    let folder = tempfile::tempdir().unwrap();
    Run::open(folder.path()).unwrap().close().unwrap();
    let dir = RunDir::new(folder.path()).unwrap();
    (folder, dir)
}

/// How many of the made-up steps have left their work.
fn done(dir: &RunDir) -> u32 {
    let whole = |name: &&str| fs::read(dir.path(name)).is_ok_and(|bytes| bytes == name.as_bytes());
    ["next", "last"].into_iter().take_while(whole).count() as u32
}

#[test]
fn a_dry_run_changes_nothing_and_a_live_run_is_not_migrated() {
    let (_folder, dir) = new_run();
    let live = Run::open(&dir.root).unwrap();
    assert_eq!(migrate(&dir, &STEPS, true).unwrap(), NOW);
    assert!(matches!(migrate(&dir, &STEPS, false), Err(Error::Locked { .. })));
    live.close().unwrap();
    assert_eq!((migrate(&dir, &STEPS, true).unwrap(), done(&dir)), (NOW, 0));

    assert_eq!((migrate(&dir, &STEPS, false).unwrap(), done(&dir)), (NOW, 2));
    assert!(matches!(Run::open(&dir.root), Err(Error::NewerFormat { found, .. }) if found == NOW + 2));
}

/// A kill can leave a migrated journal beside the old `FORMAT`, which an older build must not take for damage.
#[test]
fn a_newer_journal_is_refused_whatever_the_format_file_says() {
    let (_folder, dir) = new_run();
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
        let (_folder, dir) = new_run();
        let before = fs::read_to_string(dir.path(RunDir::FORMAT)).unwrap();
        let finished = migrate(&mortal(&dir, calls), &STEPS, false).is_ok();
        let version = migrate(&dir, &STEPS, true).unwrap();
        assert!(version <= NOW + done(&dir), "FORMAT is ahead of the work after {calls} calls");
        reached.push(version);

        assert_eq!((migrate(&dir, &STEPS, false).unwrap(), done(&dir)), (version, 2));
        let after = before.replace(&format!("format {NOW}"), &format!("format {}", NOW + 2));
        assert_eq!(fs::read_to_string(dir.path(RunDir::FORMAT)).unwrap(), after);
        if finished {
            break;
        }
    }
    reached.dedup();
    assert_eq!(reached, [NOW, NOW + 1, NOW + 2]);
}
