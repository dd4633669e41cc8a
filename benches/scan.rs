//! A verified scan of 1 GB of raw pages, beside a plain read of the same files, with a warm cache.

mod support;

use std::fs::{self, File};
use std::io::Read;

use lastgood::Run;
use lastgood::pages::{Layout, Page};
use support::{Result, folder, median, seconds};

const ROUNDS: usize = 9;
const MAX_RATIO: f64 = 1.5;

fn main() -> Result<()> {
    let (folder, mut rows) = (folder()?, Page::new());
    for _ in 0..10_000 {
        rows.push_row((0..49).map(|index| (index, fastrand::f32())));
        rows.info.labels.push(1.0);
    }
    let run = Run::open(folder.path())?;
    let mut writer = run.create_dataset("data", &Layout::new())?;
    (0..250).try_for_each(|_| writer.push(rows.view()))?;
    let dataset = writer.finish()?;

    // The plain read fills one buffer of a page's size, again and again.
    let (mut plain, mut scans, mut buffer) = (Vec::new(), Vec::new(), vec![1; 32 << 20]);
    for _ in 0..ROUNDS {
        plain.push(seconds(|| {
            for pack in fs::read_dir(folder.path().join("packs"))? {
                let mut file = File::open(pack?.path())?;
                while file.read(&mut buffer)? > 0 {}
            }
            Ok(())
        })?);
        scans.push(seconds(|| {
            let entries = dataset.pages().map(|page| page.map(|page| page.view().entries.len()));
            assert_eq!(entries.sum::<lastgood::Result<usize>>()?, 250 * rows.view().entries.len());
            Ok(())
        })?);
    }
    let (plain, scan) = (median(plain), median(scans));
    let verdict = if scan / plain <= MAX_RATIO { "met" } else { "MISSED" };
    println!(
        "| scan 1 GB of raw pages, verified | {scan:.3} s | plain read {plain:.3} | {:.2} | at most {MAX_RATIO}: {verdict} |",
        scan / plain
    );
    Ok(())
}
