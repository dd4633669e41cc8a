//! What the topics share.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lastgood::pages::{Entry, Layout, Page};
use lastgood::{Options, Retention, Run, TensorView};

pub use crate::runs::*;

/// The tensors' bytes in one checkpoint of [`train`].
pub const PACKED: u64 = 42_000;

pub fn last(count: u64) -> Retention {
    Retention::new().keep_last(count)
}

pub fn keeping(path: &Path, retention: Retention) -> Run {
    Options::new().retention(retention).open(path).unwrap()
}

pub fn packs(run: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(run.join("packs")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

pub fn pack_bytes(run: &Path) -> u64 {
    packs(run).iter().map(|pack| pack.metadata().unwrap().len()).sum()
}

pub fn link_counts(run: &Path) -> Vec<u64> {
    packs(run).iter().map(|pack| pack.metadata().unwrap().nlink()).collect()
}

#[track_caller]
pub fn assert_keeps(run: &Run, steps: &[u64]) {
    assert_eq!(run.steps().unwrap(), steps);
    steps.iter().for_each(|&step| assert_holds(&run.load(step).unwrap(), step, &weights(step)));
    assert_whole(run.path());
}

/// Steps 1 to 5, a resume from step 2, and step 3 again with the weights of `103`.
pub fn with_abandoned_attempt(run: &Run) {
    train(run, 1..=5);
    run.resume(2).unwrap();
    run.log(3, [("loss", 7.0)]).unwrap();
    run.commit(3, state(3, &weights(103))).unwrap();
}

/// Commits a tensor that never changes, in the pack of a larger one that does.
pub fn commit_with_frozen(run: &Run, step: u64) {
    let frozen = noise(0, 8000);
    run.commit(step, state(step, &weights(step)).put("frozen", TensorView::vector(&frozen))).unwrap();
}

/// Writes the data set "d", and returns its entries.
pub fn write_dataset(run: &Run, value: f32) -> Vec<Entry> {
    let mut page = Page::new();
    (0..3000).for_each(|row| page.push_row([(row % 9, value + row as f32)]));
    let mut writer = run.create_dataset("d", &Layout::new()).unwrap();
    writer.push(page.view()).unwrap();
    writer.finish().unwrap();
    page.view().entries.to_vec()
}

pub fn read_dataset(run: &Run) -> Vec<Entry> {
    run.dataset("d").unwrap().pages().flat_map(|page| page.unwrap().view().entries.to_vec()).collect()
}

/// Repeats `work` with steps from 2 on, in another thread, for as long as `watch` takes.
pub fn while_training(work: impl Fn(u64) + Sync, watch: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| (2..).take_while(|_| !stopped.load(Relaxed)).for_each(&work));
        let _stop = Stop(&stopped);
        watch();
    });
}
