//! A run with a mirror on another disk. The Python tests use a real S3 server.

use std::fs;
use std::path::{Path, PathBuf};

use lastgood::{Error, Gc, Options, Run, State, Status, Summary, TensorView, Warning, Which};
use tempfile::TempDir;

use crate::runs::*;
use crate::support::*;

/// Machines with a folder each, and one bucket.
struct Site {
    folder: TempDir,
    url: PathBuf,
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Site { url: format!("file://{}/bucket", folder.path().display()).into(), folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn options(&self) -> Options {
        Options::new().mirror(&self.url)
    }

    fn open(&self, machine: &str) -> Run {
        self.options().open(self.path(machine)).unwrap()
    }

    fn trained(last: u64) -> Self {
        let site = Site::new();
        let run = site.open("a");
        train(&run, 1..=last);
        run.close().unwrap();
        site
    }

    fn reader(&self) -> Run {
        Run::open_readonly(&self.url).unwrap()
    }
}

fn bytes_in(folder: &Path) -> usize {
    files(folder).values().map(Vec::len).sum()
}

/// How many checkpoints' weights would fit in the packs.
fn checkpoints_in(folder: &Path) -> usize {
    bytes_in(&folder.join("packs")) / weights(0).len()
}

#[test]
fn a_new_machine_gets_everything_from_the_bucket() {
    let site = Site::new();
    let run = site.open("a");
    assert_eq!(run.mirrored_step().unwrap(), None);
    let entries = write_dataset(&run, 1.0);
    let session = run.sessions().start().unwrap();
    session.store(1, "kept", TensorView::vector(&weights(9))).unwrap();
    train(&run, 1..=3);
    run.log(4, [("later", 4.0)]).unwrap();
    run.flush_mirror().unwrap();
    assert_eq!(run.mirrored_step().unwrap(), Some(3));
    assert!(run.mirror().unwrap().unwrap().complete);
    assert!(matches!(Summary::read(&site.url).unwrap().status, Status::Live { .. }));

    let next = site.open("b");
    assert!(matches!(next.take_warnings()[..], [Warning::TookOver { .. }]));
    assert_trained(&next, 3);
    assert_eq!((read_dataset(&next), next.scalars("later").unwrap().values), (entries, vec![4.0]));
    let space = next.sessions().get(session.id()).unwrap().space().unwrap();
    assert!(space.extract(1, "kept").unwrap().to_bytes().unwrap() == weights(9));
    next.resume(Which::Newest).unwrap();
    train(&next, 4..=5);
    next.close().unwrap();
    assert_trained(&site.reader(), 5);
    assert_eq!(Summary::read(&site.url).unwrap().status, Status::Finished);
    assert_whole(&site.url);
}

#[test]
fn a_replaced_writer_fails_and_its_history_is_set_aside() {
    let site = Site::trained(2);
    let (old, new) = (site.open("a"), site.open("b"));
    train(&new, 3..=4);
    new.close().unwrap();
    // It may have noticed already.
    let committed = old.commit(3, state(3, &weights(103))).and_then(|()| old.flush_mirror());
    assert!(matches!(committed, Err(Error::Replaced { .. })), "{committed:?}");
    assert!(matches!(old.commit(4, State::new()), Err(Error::Replaced { .. })));
    assert!(matches!(old.close(), Err(Error::Replaced { .. })));
    assert_trained(&site.reader(), 4);

    let offline = Run::open(site.path("a")).unwrap();
    offline.commit(3, state(3, &weights(103))).and_then(|()| offline.close()).unwrap();
    let again = site.open("a");
    assert_trained(&again, 4);
    let [Warning::SetAside { path, .. }] = &again.take_warnings()[..] else { panic!("no warning") };
    assert_holds(&Run::open_readonly(path).unwrap().load(3).unwrap(), 3, &weights(103));
}

#[test]
fn a_folder_that_is_ahead_uploads_the_rest_and_one_that_is_behind_catches_up() {
    let site = Site::trained(2);
    Run::pull(&site.url, site.path("b"), |_, _| ()).unwrap();
    let offline = Run::open(site.path("a")).unwrap();
    train(&offline, 3..=4);
    offline.close().unwrap();
    let lag = Run::open_readonly(site.path("a")).unwrap().mirror().unwrap().unwrap();
    assert_eq!((lag.checkpoint, lag.step, lag.local_step, lag.complete), (Some(2), 2, 4, false));
    for machine in ["a", "b"] {
        let run = site.open(machine);
        assert_trained(&run, 4);
        run.close().unwrap();
        assert!(run.take_warnings().is_empty());
        assert_trained(&site.reader(), 4);
    }
}

#[test]
fn another_run_is_refused_and_the_bucket_is_left_alone() {
    let (site, (_folder, other)) = (Site::trained(1), trained(2));
    let before = files(&site.path("bucket"));
    let errors = [
        site.options().open(&other).map(drop),
        Run::push(&other, &site.url, |_, _| ()).map(drop),
        Run::pull(&site.url, &other, |_, _| ()).map(drop),
    ];
    for error in errors {
        assert!(error.unwrap_err().to_string().contains("holds another run"));
    }
    assert!(files(&site.path("bucket")) == before);
    assert_trained(&Run::open_readonly(other).unwrap(), 2);
}

#[test]
fn damage_in_the_folder_is_fetched_again_and_damage_in_the_bucket_falls_back() {
    let site = Site::trained(3);
    damage_pack(&site.path("a"), &weights(3));
    let run = site.open("a");
    assert_holds(&run.resume(Which::Newest).unwrap().unwrap(), 3, &weights(3));
    assert!(run.take_warnings().iter().any(|it| matches!(it, Warning::Refetched { .. })));
    run.close().unwrap();

    let part = damage_pack(&site.path("bucket"), &weights(3));
    let findings = Run::verify(&site.url, |_, _| ()).unwrap().findings;
    assert_eq!((findings.len(), &findings[0].steps), (1, &[3].into()));
    assert_eq!(findings[0].file.file_name(), part.file_name());
    let run = site.open("b");
    assert_holds(&run.resume(Which::Newest).unwrap().unwrap(), 2, &weights(2));
    assert!(run.take_warnings().iter().any(|it| it.to_string().contains("step 3")));
}

#[test]
fn keep_local_frees_the_disk_and_loses_nothing() {
    let site = Site::new();
    let run = site.options().keep_local(2).open(site.path("a")).unwrap();
    train(&run, 1..=6);
    run.close().unwrap();
    assert_eq!(checkpoints_in(&site.path("a")), 2);
    assert_trained(&Run::open_readonly(site.path("a")).unwrap(), 6);
    assert_whole(&site.path("a"));

    let elsewhere = Options::new().mirror(site.url.with_file_name("other"));
    assert!(elsewhere.open(site.path("a")).unwrap_err().to_string().contains("lastgood pull"));
    Run::pull(&site.url, site.path("a"), |_, _| ()).unwrap();
    fs::remove_dir_all(site.path("bucket")).unwrap();
    assert_trained(&elsewhere.open(site.path("a")).unwrap(), 6);
}

#[test]
fn retention_and_gc_free_the_bucket() {
    let site = Site::new();
    let run = site.options().retention(last(4)).open(site.path("a")).unwrap();
    for step in 1..=7 {
        train(&run, [step]);
        run.flush_mirror().unwrap();
    }
    run.close().unwrap();
    assert_eq!(checkpoints_in(&site.path("bucket")), 4);
    assert_eq!(files(&site.path("bucket/heads")).len(), 1);

    let mut gc = Gc::default();
    gc.retention = last(1);
    Run::gc(site.path("a"), &gc).unwrap();
    assert_eq!(checkpoints_in(&site.path("bucket")), 1);
    assert_keeps(&site.reader(), &[7]);
}

#[test]
fn a_frozen_layer_is_uploaded_once_even_across_machines() {
    let (site, frozen) = (Site::new(), noise(0, 3 << 20));
    for (machine, steps) in [("a", 1..=3), ("b", 4..=6)] {
        let run = site.open(machine);
        run.resume(Which::Newest).unwrap().iter().for_each(|it| _ = it.tensor("frozen").unwrap().to_bytes());
        for step in steps {
            run.commit(step, state(step, &weights(step)).put("frozen", TensorView::vector(&frozen))).unwrap();
        }
        run.close().unwrap();
    }
    assert!(bytes_in(&site.path("bucket")) < 4 << 20);
    assert_whole(&site.url);
}

#[test]
fn a_fork_in_a_bucket_outlives_its_parent() {
    let site = Site::trained(3);
    let (from_bucket, from_folder) = (site.url.with_file_name("one"), site.url.with_file_name("two"));
    site.reader().fork(&from_bucket, 2).unwrap();
    Run::open_readonly(site.path("a")).unwrap().fork(&from_folder, 2).unwrap();
    site.reader().fork(site.path("local"), 2).unwrap();
    assert!(site.reader().fork(&from_bucket, 1).unwrap_err().to_string().contains("holds a run already"));
    ["a", "bucket"].iter().for_each(|name| fs::remove_dir_all(site.path(name)).unwrap());
    for fork in [&from_bucket, &from_folder, &site.path("local")] {
        assert_trained(&Run::open_readonly(fork).unwrap(), 2);
        assert_whole(fork);
    }
    let run = Options::new().mirror(&from_bucket).open(site.path("c")).unwrap();
    train(&run, 3..=4);
    run.close().unwrap();
    assert_trained(&Run::open_readonly(from_bucket).unwrap(), 4);
}

#[test]
fn push_and_pull_update_a_backup_of_a_live_run() {
    let site = Site::new();
    let run = keeping(&site.path("a"), last(2));
    train(&run, [1]);
    while_training(
        |step| train(&run, [step]),
        || {
            for _ in 0..5 {
                let pushed = Run::push(site.path("a"), &site.url, |_, _| ()).unwrap();
                let pulled = Run::pull(&site.url, site.path("b"), |_, _| ()).unwrap();
                let step = pushed.checkpoint.unwrap();
                assert_eq!(pulled.checkpoint, Some(step));
                assert_holds(&Run::open_readonly(site.path("b")).unwrap().load(step).unwrap(), step, &weights(step));
                assert_whole(&site.path("b"));
            }
        },
    );
    run.close().unwrap();
    Run::push(site.path("a"), &site.url, |_, _| ()).unwrap();
    assert_eq!(Run::push(site.path("a"), &site.url, |_, _| ()).unwrap().bytes, 0);
    let stale = Run::push(site.path("b"), &site.url, |_, _| ()).unwrap_err();
    assert!(stale.to_string().contains("has history that"), "{stale}");
}

#[test]
fn a_bucket_that_is_deleted_under_its_writer_is_reported() {
    let site = Site::trained(1);
    let run = site.open("a");
    run.flush_mirror().unwrap();
    fs::rename(site.path("bucket"), site.path("gone")).unwrap();
    train(&run, [2]);
    assert!(run.close().unwrap_err().to_string().contains("it was deleted"));
    site.open("a").close().unwrap();
    assert_trained(&site.reader(), 2);
}
