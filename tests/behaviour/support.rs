//! What the topics share.

use std::path::PathBuf;

use lastgood::memory::{Group, Usage};
use lastgood::pages::{Dataset, Layout, Page, PageFormat};
use lastgood::{Run, TensorView};
use tempfile::TempDir;

/// Asserts that a call fails with an error of this pattern.
macro_rules! refused {
    ($call:expr, $pattern:pat $(if $guard:expr)?) => {
        match $call.map(drop) {
            Err($pattern) $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}
pub(crate) use refused;

pub fn fresh() -> (TempDir, Run) {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::open(folder.path().join("run")).unwrap();
    (folder, run)
}

pub fn crash(run: Run) -> Run {
    run.abort().unwrap();
    Run::open(run.path()).unwrap()
}

pub fn floats(values: &[f32]) -> TensorView<'_> {
    TensorView::vector(values)
}

pub fn host(run: &Run) -> Usage {
    run.counters().unwrap().usage(Group::Host)
}

pub fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

pub fn layout(page_bytes: u64, shards: usize) -> Layout {
    Layout::new().page_bytes(page_bytes).shards(vec![PageFormat::Raw; shards])
}

/// Rows of two entries, whose label and values tell their number.
pub fn numbered(rows: u32) -> Page {
    let mut page = Page::new();
    for row in 0..rows {
        page.push_row([(0, row as f32), (1 + row % 7, -(row as f32))]);
        page.info.labels.push(row as f32);
    }
    page
}

pub fn write(run: &Run, name: &str, rows: &Page, layout: &Layout) -> Dataset {
    let mut writer = run.create_dataset(name, layout).unwrap();
    writer.push(rows.view()).unwrap();
    writer.finish().unwrap()
}

pub fn packs(run: &Run) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(run.path().join("packs")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Flips a bit in one of the [`numbered`] rows, where it lies in a pack.
pub fn damage_row(run: &Run, row: u32) {
    let stored = [[0; 4], (row as f32).to_le_bytes(), (1 + row % 7).to_le_bytes(), (-(row as f32)).to_le_bytes()];
    for path in packs(run) {
        let mut bytes = std::fs::read(&path).unwrap();
        if let Some(at) = memchr::memmem::find(&bytes, stored.as_flattened()) {
            bytes[at + 4] ^= 1;
            return std::fs::write(path, bytes).unwrap();
        }
    }
    panic!("row {row} is in no pack");
}
