//! What opening repairs, what it reports and what it refuses.

use std::fs;
use std::path::Path;

use lastgood::{Error, FORMAT_VERSION, Run};

use crate::support::*;

#[track_caller]
fn assert_recovers(path: &Path, last: u64) {
    let run = Run::open(path).unwrap();
    assert_trained(&run, last);
    train(&run, [last + 1]);
    run.close().unwrap();
    assert_trained(&Run::open(path).unwrap(), last + 1);
    assert_whole(path);
}

#[track_caller]
fn assert_journal_is_reported(path: &Path) {
    let (journal, packs) = (path.join("journal"), path.join("packs"));
    let before = (fs::read(&journal).unwrap(), files(&packs));
    for error in [Run::open(path).unwrap_err(), Run::open_readonly(path).unwrap_err()] {
        assert!(matches!(&error, Error::Damaged { path, .. } if *path == journal), "{error}");
    }
    assert_eq!(Run::verify(path, |_, _| ()).unwrap().findings[0].file, journal);
    assert!(before == (fs::read(&journal).unwrap(), files(&packs)), "the evidence was changed");
}

#[test]
fn a_deleted_db_is_rebuilt() {
    let (_folder, path) = trained(3);
    fs::remove_dir_all(path.join("db")).unwrap();
    assert_recovers(&path, 3);
    assert!(path.join("db/db").exists());
}

#[test]
fn a_damaged_db_is_rebuilt() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| *bytes = noise(0, bytes.len()),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.iter_mut().skip(3000).step_by(997).for_each(|byte| *byte ^= 4),
        Vec::clear,
    ];
    for damage in damages {
        let (_folder, path) = trained(3);
        files(&path.join("db")).keys().for_each(|file| edit(file, damage));
        assert_recovers(&path, 3);
    }
}

#[test]
fn a_torn_tail_is_dropped() {
    let (_folder, path) = place();
    let (run, journal) = (Run::open(&path).unwrap(), path.join("journal"));
    train(&run, 1..=2);
    let whole = fs::read(&journal).unwrap().len();
    run.commit(3, state(3, &weights(3))).unwrap();
    let longer = fs::read(&journal).unwrap();
    run.close().unwrap();
    for end in [whole + 1, (whole + longer.len()) / 2, longer.len() - 1] {
        // The trees of a writer that died there would not have seen step 3.
        fs::remove_dir_all(path.join("db")).unwrap();
        fs::write(&journal, &longer[..end]).unwrap();
        assert_trained(&Run::open_readonly(&path).unwrap(), 2);
        assert_trained(&Run::open(&path).unwrap(), 2);
        assert!(fs::read(&journal).unwrap() == longer[..whole]);
        assert_eq!(files(&path.join("packs")).len(), 2);
    }
    assert_recovers(&path, 2);
}

#[test]
fn a_flipped_bit_inside_the_journal_is_reported() {
    let (_folder, path) = trained(3);
    let journal = path.join("journal");
    for offset in (0..fs::read(&journal).unwrap().len() * 3 / 4).step_by(701) {
        edit(&journal, |bytes| bytes[offset] ^= 16);
        assert_journal_is_reported(&path);
        edit(&journal, |bytes| bytes[offset] ^= 16);
    }
    assert_recovers(&path, 3);
}

#[test]
fn a_truncated_journal_is_reported() {
    let (_folder, path) = trained(3);
    for _ in 0..2 {
        edit(&path.join("journal"), |bytes| bytes.truncate(bytes.len() / 2));
        assert_journal_is_reported(&path);
    }
    edit(&path.join("journal"), Vec::clear);
    assert_journal_is_reported(&path);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let (_folder, path) = trained(1);
    let newer = FORMAT_VERSION + 1;
    fs::write(path.join("FORMAT"), format!("lastgood format {newer}\n")).unwrap();
    let before = fs::read(path.join("journal")).unwrap();
    for error in [Run::open(&path).unwrap_err(), Run::open_readonly(&path).unwrap_err()] {
        assert!(matches!(error, Error::NewerFormat { .. }));
        assert!(error.to_string().contains(&format!("is in format {newer}")), "{error}");
    }
    assert!(before == fs::read(path.join("journal")).unwrap());
}

#[test]
fn reading_a_missing_path_creates_nothing() {
    let (_folder, path) = place();
    assert!(matches!(Run::open_readonly(&path), Err(Error::NotFound { .. })));
    assert!(matches!(Run::verify(&path, |_, _| ()), Err(Error::NotFound { .. })));
    assert!(!path.exists());
}

#[test]
fn what_is_not_a_run_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("notes.txt");
    fs::write(&file, "mine").unwrap();
    for path in [folder.path(), &file] {
        assert!(matches!(Run::open(path), Err(Error::NotARun { .. })));
        assert!(matches!(Run::open_readonly(path), Err(Error::NotARun { .. })));
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read(file).unwrap(), b"mine");
}
