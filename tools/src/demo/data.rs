//! The demo's rows: imported or generated, checked, and split into training and held-out rows.

use std::path::Path;

use anyhow::{Result, ensure};
use fastrand::Rng;
use lastgood::Run;
use lastgood::exchange::DatasetImport;
use lastgood::pages::{Dataset, Layout, Page};

use super::trainer::{self, HELD_OUT, TRAIN};

/// The model is dense, so its time and its checkpoints grow with the width of the data.
const MAX_COLUMNS: u64 = 10_000;
const MAX_CLASSES: usize = 100;
const MIN_ROWS: u64 = 10;
/// Keeps each evaluation short on a large file.
const MAX_HELD_OUT: u64 = 5_000;

/// All the rows, and the labels that occur in them, ascending.
pub struct Source {
    rows: Dataset,
    labels: Vec<f32>,
}

/// The sizes of the split data.
#[derive(Clone, Copy, Default)]
pub struct Split {
    pub train: u64,
    pub held_out: u64,
    pub columns: u64,
    pub classes: usize,
}

impl Source {
    /// Stores the file's rows, or generated ones, in a run at `scratch`, and checks that the model can take them.
    pub fn load(file: Option<&Path>, scratch: &Path) -> Result<Self> {
        let run = Run::open(scratch)?;
        let rows = match file {
            Some(file) => run.import_dataset("all", file, &DatasetImport::new())?.dataset,
            None => generate(&run)?,
        };
        run.close()?;

        let name = file.unwrap_or(Path::new("the generated data")).display();
        let (count, columns) = (rows.rows(), rows.columns());
        ensure!(
            columns <= MAX_COLUMNS,
            "{name} has {columns} columns, and the demo's dense model takes at most {MAX_COLUMNS}; \
             try a narrower file, or store this one with `lastgood import`"
        );
        ensure!(count >= MIN_ROWS, "the demo needs at least {MIN_ROWS} rows, and {name} has {count}");
        let mut labels = rows.info()?.labels;
        ensure!(labels.len() as u64 == count, "the demo needs one label for each row of {name}");
        ensure!(labels.iter().all(|label| label.is_finite()), "{name} has a label that is not a finite number");
        for page in rows.pages() {
            let finite = page?.view().entries.iter().all(|entry| entry.value.is_finite());
            ensure!(finite, "{name} has a value that is not a finite number, which the demo cannot learn from");
        }
        labels.sort_by(f32::total_cmp);
        labels.dedup();
        ensure!(
            (2..=MAX_CLASSES).contains(&labels.len()),
            "the demo trains a classifier, which needs 2 to {MAX_CLASSES} different labels, and {name} has {}",
            labels.len()
        );
        Ok(Source { rows, labels })
    }

    /// Makes a run with the two data sets, whose labels are class numbers. Every call gives the same split.
    pub fn split_into(&self, job: &trainer::Job) -> Result<Split> {
        let run = job.open()?;
        // A cursor mixes the rows of a few pages at a time, so small pages shuffle best.
        let layout = Layout::new().page_bytes((self.rows.entries() / 128).clamp(4 << 10, 1 << 20));
        let mut writers = [run.create_dataset(TRAIN, &layout)?, run.create_dataset(HELD_OUT, &layout)?];
        // One row of each block is held out: a random one, because labels may come in a cycle.
        let block = self.rows.rows().div_ceil(MAX_HELD_OUT).max(5);
        let (mut rng, mut chosen) = (Rng::with_seed(1), 0);
        for page in self.rows.pages() {
            let (page, mut parts) = (page?, [Page::new(), Page::new()]);
            let view = page.view();
            for ((number, row), label) in (view.base_row..).zip(view.iter()).zip(&view.info.labels) {
                if number % block == 0 {
                    chosen = number + rng.u64(..block);
                }
                let part = &mut parts[usize::from(number == chosen)];
                part.push_row(row.iter().copied());
                part.info.labels.push(self.labels.partition_point(|known| known < label) as f32);
            }
            for (writer, part) in writers.iter_mut().zip(&parts) {
                writer.push(part.view())?;
            }
        }
        let [train, held_out] = writers;
        let (train, held_out) = (train.finish()?.rows(), held_out.finish()?.rows());
        run.close()?;
        Ok(Split { train, held_out, columns: self.rows.columns(), classes: self.labels.len() })
    }
}

/// Three classes of two noisy clusters each. The two lie opposite each other, so no linear model fits.
fn generate(run: &Run) -> Result<Dataset> {
    let (mut rng, mut page) = (Rng::with_seed(2), Page::new());
    let centres: Vec<Vec<f32>> = (0..3).map(|_| (0..24).map(|_| rng.f32() * 2.0 - 1.0).collect()).collect();
    for _ in 0..5_000 {
        let (class, side) = (rng.usize(..centres.len()), if rng.bool() { 1.0 } else { -1.0 });
        page.push_row((0u32..).zip(centres[class].iter().map(|centre| side * centre + rng.f32() * 2.0 - 1.0)));
        page.info.labels.push(class as f32);
    }
    let mut writer = run.create_dataset("all", &Layout::new())?;
    writer.push(page.view())?;
    Ok(writer.finish()?)
}
