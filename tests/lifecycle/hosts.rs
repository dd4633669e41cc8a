//! Ranks with a folder for each host, and a mirror on another disk. The Python tests kill real hosts.

use std::fs;
use std::path::{Path, PathBuf};

use lastgood::session::Place;
use lastgood::{Error, Options, Retention, Run, State, Status, Summary, TensorView, Warning, Which};
use tempfile::TempDir;

use crate::channels::on_ranks;
use crate::runs::{assert_whole, files, noise};
use crate::support::{last, pack_bytes, read_dataset, write_dataset};

const ROWS: usize = 12;
const ROW_BYTES: usize = 100_000;
const COMMON_BYTES: usize = 9 << 20;

struct Cluster {
    folder: TempDir,
    url: PathBuf,
    options: Options,
}

impl Cluster {
    fn new(retention: Retention) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = PathBuf::from(format!("file://{}/bucket", folder.path().display()));
        Cluster { options: Options::new().mirror(&url).retention(retention), url, folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Each letter is a rank, and names its host.
    fn job<T: Send>(&self, hosts: &str, work: impl Fn(&Run) -> T + Sync) -> Vec<T> {
        on_ranks(hosts.len() as u32, false, &self.options, |rank| {
            work(&rank.options.open(self.path(&hosts[rank.number as usize..][..1])).unwrap())
        })
    }

    fn train(&self, hosts: &str, steps: std::ops::RangeInclusive<u64>) {
        self.job(hosts, |run| {
            assert_eq!(resume(run), steps.start() - 1);
            steps.clone().for_each(|step| commit(run, step));
            run.close().unwrap();
            assert_eq!(run.mirrored_step().unwrap(), Some(*steps.end()));
        });
    }

    /// Lets the job commit `step` after step 1 has been mirrored, and leaves the bucket as it was.
    fn train_past_the_bucket(&self, hosts: &str, step: u64) {
        self.train(hosts, 1..=1);
        let (bucket, away) = (self.path("bucket"), self.path("away"));
        self.job(hosts, |run| {
            resume(run);
            run.flush_mirror().unwrap();
            // Each rank flushes on its own, so wait until all have done so.
            run.on_rank_zero(|| Ok(())).unwrap();
            // A file in the bucket's place makes every request fail.
            let take_away = || fs::rename(&bucket, &away).and_then(|()| fs::write(&bucket, ""));
            run.on_rank_zero(|| take_away().map_err(|cause| Error::io("move", &bucket, cause))).unwrap();
            commit(run, step);
            assert!(run.close().is_err());
        });
        fs::remove_file(&bucket).and_then(|()| fs::rename(&away, &bucket)).unwrap();
    }
}

fn own_rows(run: &Run) -> std::ops::Range<usize> {
    let each = ROWS / run.world_size() as usize;
    run.rank() as usize * each..(run.rank() as usize + 1) * each
}

fn shard(run: &Run, step: u64) -> Vec<u8> {
    own_rows(run).flat_map(|row| noise(1000 * step + row as u64, ROW_BYTES)).collect()
}

fn commit(run: &Run, step: u64) {
    let (rows, own, frozen, common) = (own_rows(run), shard(run, step), shard(run, 0), noise(step, COMMON_BYTES));
    let (shape, place) = ([rows.len(), ROW_BYTES], Place::within(&[ROWS, ROW_BYTES]).at(&[rows.start, 0]));
    let state = State::new().put("common", TensorView::vector(&common)).replicated("common");
    let state = state.put_shard("sharded", TensorView::new(&shape, &own).unwrap(), place.clone());
    run.log(step, [("rank", f64::from(run.rank()))]).unwrap();
    run.commit(step, state.put_shard("frozen", TensorView::new(&shape, &frozen).unwrap(), place)).unwrap();
}

/// Checks what it gets, and returns the step.
fn resume(run: &Run) -> u64 {
    let Some(checkpoint) = run.resume(Which::Newest).unwrap() else { return 0 };
    let (step, rows) = (checkpoint.step(), own_rows(run));
    let own = |name| checkpoint.tensor(name)?.part(&[rows.start, 0], &[rows.len(), ROW_BYTES])?.to_bytes();
    assert!(own("sharded").unwrap() == shard(run, step) && own("frozen").unwrap() == shard(run, 0));
    assert!(checkpoint.tensor("common").unwrap().to_bytes().unwrap() == noise(step, COMMON_BYTES));
    step
}

fn bytes_in(folder: &Path) -> usize {
    files(folder).values().map(Vec::len).sum()
}

#[test]
fn each_host_uploads_its_own_packs_and_any_hosts_go_on_from_them() {
    let cluster = Cluster::new(Retention::new());
    cluster.train("aabb", 1..=2);
    let [a, b] = ["a", "b"].map(|host| pack_bytes(&cluster.path(host)));
    assert!(a > 1 << 20 && b > 1 << 20 && (a + b) as usize / COMMON_BYTES == 2, "{a} and {b}");
    assert_whole(&cluster.url);
    // The same hosts, in another order, new ones, fewer, and more.
    for (hosts, step) in [("aabb", 3), ("bbaa", 4), ("ccda", 5), ("e", 6), ("abcdef", 7)] {
        cluster.train(hosts, step..=step);
        assert!(!hosts.chars().any(|host| cluster.path(&host.to_string()).join("set-aside").exists()));
    }
    assert_whole(&cluster.url);
    let reader = Run::open_readonly(&cluster.url).unwrap();
    assert_eq!(reader.timeline().rank(3).scalars("rank").unwrap().steps, [1, 2, 3, 4, 5, 7]);
    assert_eq!(Summary::read(&cluster.url).unwrap().status, Status::Finished);
}

#[test]
fn retention_frees_every_hosts_disk_and_a_frozen_shard_is_written_once() {
    let cluster = Cluster::new(last(1));
    cluster.train("ab", 1..=4);
    cluster.train("ab", 5..=8);
    // The first checkpoint's packs stay for the frozen shards.
    let (on_disks, one) = (["a", "b"].map(|host| pack_bytes(&cluster.path(host))), COMMON_BYTES + 2 * ROWS * ROW_BYTES);
    assert!(
        on_disks.iter().sum::<u64>() < 2 * one as u64 && bytes_in(&cluster.path("bucket")) < 2 * one,
        "{on_disks:?}"
    );
    assert!(bytes_in(&cluster.path("b/mirror/cache")) < one);
    assert_whole(&cluster.url);
}

#[test]
fn keep_local_frees_every_hosts_disk() {
    let mut cluster = Cluster::new(Retention::new());
    cluster.options = cluster.options.clone().keep_local(1);
    cluster.train("ab", 1..=5);
    assert!(["a", "b"].iter().all(|host| pack_bytes(&cluster.path(host)) < 14 << 20));
    assert_eq!(Run::open_readonly(&cluster.url).unwrap().steps().unwrap(), [1, 2, 3, 4, 5]);
    assert_whole(&cluster.url);
}

#[test]
fn a_rank_on_another_host_reads_what_rank_0_has_only_just_written() {
    let cluster = Cluster::new(Retention::new());
    let entries = cluster.job("abb", |run| {
        let written = run.on_rank_zero(|| Ok(write_dataset(run, 1.0))).unwrap();
        commit(run, 1);
        assert_eq!((run.steps().unwrap(), resume(run)), (vec![1], 1));
        run.log(2, [("late", 1.0)]).unwrap();
        run.flush_mirror().unwrap();
        let mirrored = Run::open_readonly(&cluster.url).unwrap();
        assert_eq!(mirrored.timeline().rank(run.rank()).scalars("late").unwrap().steps, [2]);
        run.fork(cluster.path(&format!("fork-{}", run.rank())), 1).unwrap();
        (written, read_dataset(run))
    });
    assert!(entries.iter().all(|(_, read)| Some(read) == entries[0].0.as_ref()));
    (0..3).for_each(|rank| assert_whole(&cluster.path(&format!("fork-{rank}"))));
}

#[test]
fn the_same_hosts_go_on_from_a_step_that_the_bucket_lacks() {
    let cluster = Cluster::new(last(1));
    cluster.train_past_the_bucket("aabb", 2);
    assert_eq!(Run::open_readonly(&cluster.url).unwrap().steps().unwrap(), [1]);
    cluster.train("aabb", 3..=3);
    assert_whole(&cluster.url);
}

#[test]
fn without_one_of_them_the_job_goes_on_from_the_bucket() {
    for (hosts, is_first_here) in [("aacc", true), ("a", true), ("bbaa", false)] {
        let cluster = Cluster::new(last(1));
        cluster.train_past_the_bucket("aabb", 2);
        let warnings = cluster.job(hosts, |run| {
            assert_eq!(resume(run), 1);
            commit(run, 2);
            run.take_warnings()
        });
        let is_told = |warning: &Warning| match warning {
            Warning::LostWithHost { step, .. } => is_first_here && *step == Some(2),
            other => !is_first_here && matches!(other, Warning::SetAside { .. }),
        };
        assert!(warnings.iter().flatten().any(is_told), "{warnings:?}");
        assert!(bytes_in(&cluster.path("a/set-aside")) < 1 << 20);
        assert_whole(&cluster.url);
    }
}

#[test]
fn a_host_whose_folder_holds_another_run_is_refused() {
    let cluster = Cluster::new(Retention::new());
    Run::open(cluster.path("b")).unwrap().commit(1, State::new()).unwrap();
    for error in
        on_ranks(2, false, &cluster.options, |it| it.options.open(cluster.path(["a", "b"][it.number as usize])))
    {
        assert!(error.unwrap_err().to_string().contains("holds another run"));
    }
    assert_eq!(Run::open_readonly(cluster.path("b")).unwrap().steps().unwrap(), [1]);
}
