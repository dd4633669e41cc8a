//! Full and read-only file systems, mounted in a namespace that ends with each test's process.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use lastgood::{Error, Gc, Result, Retention, Run, Which};

use crate::support::*;

fn with_mounts(work: impl FnOnce(&Path)) {
    let probe = tempfile::tempdir().unwrap();
    let mounted = Command::new("unshare").args(["-m", "mount", "-t", "tmpfs", "tmpfs"]).arg(probe.path()).output();
    if mounted.is_ok_and(|output| output.status.success()) {
        in_child(&["unshare", "-m"], work);
    } else {
        eprintln!("skipped: mounting under `unshare -m` is not permitted here");
    }
}

fn mount(options: &[&str], folder: &Path) {
    assert!(Command::new("mount").args(options).arg(folder).status().unwrap().success());
}

/// Takes every free byte, as another program might.
fn fill(filler: &Path) {
    let mut file = File::options().create(true).append(true).open(filler).unwrap();
    for len in [1 << 20, 1] {
        let bytes = vec![1; len];
        while file.write_all(&bytes).is_ok() {}
    }
    assert_eq!(file.write_all(&[1]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
}

#[track_caller]
fn assert_full(error: Error) {
    match error {
        Error::CommitFailed { cause, .. } => assert_full(*cause),
        error => assert!(matches!(error, Error::DiskFull { .. }), "{error:?}"),
    }
}

#[track_caller]
fn assert_holds(run: &Run, last: u64) {
    assert_eq!(run.steps().unwrap(), Vec::from_iter(1..=last));
    (1..=last).for_each(|step| read_checkpoint(run, step).unwrap());
}

fn commit(run: &Run, step: u64, blocking: bool) -> Result<()> {
    let weights = weights(step);
    if blocking {
        run.commit(step, state(step, &weights))
    } else {
        run.commit_async(step, state(step, &weights))?.wait()
    }
}

/// `name` is `tmp` to put the run on the disk that `TMPDIR` is on.
fn survives_a_full_disk(folder: &Path, name: &str, megabytes: u32) {
    let disk = folder.join(name);
    fs::create_dir_all(&disk).unwrap();
    mount(&["-t", "tmpfs", "-o", &format!("size={megabytes}m"), "tmpfs"], &disk);
    let filler = disk.join("filler");
    for blocking in [true, false] {
        let path = disk.join(format!("run-{blocking}"));
        let run = Run::open(&path).unwrap();
        (1..=2).for_each(|step| commit(&run, step, blocking).unwrap());
        assert_eq!(path.join("db/db").exists(), megabytes > 32);
        let follower = Run::open_readonly(&path).unwrap();

        fill(&filler);
        assert_full(commit(&run, 3, blocking).unwrap_err());
        // A small entry still fits in the journal's last block, and then finds no room in the trees.
        run.log(3, [("loss", 0.5)]).unwrap();
        run.flush().unwrap_or_else(assert_full);
        (0..2000).for_each(|index| run.log(3, [(format!("scalar {index}"), 1.0)]).unwrap_or_else(assert_full));
        assert_full(run.flush().unwrap_err());
        for run in [&run, &follower, &Run::open_readonly(&path).unwrap()] {
            assert_holds(run, 2);
        }

        fs::remove_file(&filler).unwrap();
        commit(&run, 3, blocking).unwrap();
        assert_holds(&follower, 3);
        assert_eq!(follower.scalars("loss").unwrap().values, [0.5]);

        fill(&filler);
        run.log(4, [("loss", 0.25)]).unwrap();
        run.close().unwrap_or_else(assert_full);
        fill(&filler);
        let run = Run::open(&path).unwrap();
        assert_holds(&run, 3);
        fill(&filler);
        assert_full(commit(&run, 4, blocking).unwrap_err());

        fs::remove_file(&filler).unwrap();
        assert_eq!(run.resume(Which::Newest).unwrap().unwrap().step(), 3);
        commit(&run, 4, blocking).unwrap();
        run.close().unwrap();
        assert_holds(&Run::open(&path).unwrap(), 4);
        assert_whole(&path);
    }
}

#[test]
fn a_small_disk_fills() {
    with_mounts(|folder| survives_a_full_disk(folder, "disk", 4));
}

#[test]
fn a_disk_with_the_trees_on_it_fills() {
    with_mounts(|folder| survives_a_full_disk(folder, "disk", 64));
}

#[test]
fn a_small_disk_fills_with_tmpdir_on_it() {
    with_mounts(|folder| survives_a_full_disk(folder, "tmp", 4));
}

#[test]
fn a_disk_with_the_trees_and_tmpdir_on_it_fills() {
    with_mounts(|folder| survives_a_full_disk(folder, "tmp", 64));
}

#[test]
fn a_reader_works_on_a_read_only_mount() {
    with_mounts(|folder| {
        let ((_sample, path), view) = (sample(), folder.join("view"));
        fs::create_dir(&view).unwrap();
        mount(&["--bind", "-o", "ro", path.to_str().unwrap()], &view);
        assert_eq!(File::create(view.join("new")).unwrap_err().kind(), std::io::ErrorKind::ReadOnlyFilesystem);
        assert!(read_all(&Run::open_readonly(&view).unwrap()).is_empty());
        assert_whole(&view);
        assert!(matches!(Run::open(&view), Err(Error::Io { .. })));
    });
}

#[test]
fn a_reader_needs_no_temporary_space() {
    with_mounts(|folder| {
        let path = folder.join("run");
        let run = Run::open(&path).unwrap();
        (1..=3).for_each(|step| commit(&run, step, true).unwrap());
        mount(&["-t", "tmpfs", "-o", "ro", "tmpfs"], &std::env::temp_dir());
        assert!(tempfile::tempfile().is_err());
        assert_holds(&Run::open_readonly(&path).unwrap(), 3);
        assert_whole(&path);
    });
}

#[test]
fn gc_frees_a_full_disk() {
    with_mounts(|folder| {
        // The smaller disk has no `db/` to give up.
        for megabytes in [8, 64] {
            let disk = folder.join(megabytes.to_string());
            fs::create_dir(&disk).unwrap();
            mount(&["-t", "tmpfs", "-o", &format!("size={megabytes}m"), "tmpfs"], &disk);
            let (path, mut gc) = (disk.join("run"), Gc::default());
            let run = Run::open(&path).unwrap();
            (1..=100).for_each(|step| commit(&run, step, true).unwrap());
            run.close().unwrap();
            fill(&disk.join("filler"));
            gc.retention = Retention::new().keep_last(1);
            assert_eq!(Run::gc(&path, &gc).unwrap().checkpoints.len(), 99);
            assert_eq!(files(&path.join("packs")).len(), 1);
            assert_whole(&path);
            let run = Run::open(&path).unwrap();
            assert_eq!(run.steps().unwrap(), [100]);
            commit(&run, 101, true).unwrap();
        }
    });
}
