//! `lastgood export`

use std::path::PathBuf;

use anyhow::{Result, bail};
use lastgood::Run;
use lastgood::exchange::{Export, IndexBase};

use super::Outcome;
use crate::output::progress::Progress;
use crate::output::{self, json, text};

/// Write a data set as a LIBSVM file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood export runs/mushrooms train.txt --dataset train --index-base 1")]
pub struct Args {
    /// The run's folder
    run: PathBuf,
    /// The file to write; an existing one is replaced
    file: PathBuf,
    /// The data set [default: the run's only one]
    #[arg(long, value_name = "NAME")]
    dataset: Option<String>,
    /// The number that the file gives to its first column: 0 or 1
    #[arg(long, value_name = "BASE", default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=1))]
    index_base: u8,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let run = Run::open_readonly(&args.run)?;
    let dataset = match (&args.dataset, &run.dataset_names()?[..]) {
        (Some(name), _) | (None, [name]) => run.dataset(name)?,
        (None, []) => bail!("{} has no data set to export", args.run.display()),
        (None, names) => bail!("the run has several data sets; pass --dataset with one of: {}", names.join(", ")),
    };
    let report = {
        let progress = Progress::new("exporting");
        // The bar counts bytes, so rows are scaled to the stored size.
        let bytes: u64 = dataset.page_infos().iter().map(|page| page.bytes).sum();
        let advance = |done, total| progress.set((done as f64 / total as f64 * bytes as f64) as u64, bytes);
        let base = if args.index_base == 1 { IndexBase::One } else { IndexBase::Zero };
        dataset.export_libsvm(&args.file, &Export::new().index_base(base).progress(&advance))?
    };
    if report.unlabelled {
        output::note("warning", format_args!("the rows have no labels, so each line starts with 0"));
    }
    let file = args.file.to_string_lossy();
    let side_files: Vec<_> = report.side_files.iter().map(|path| path.to_string_lossy()).collect();
    if args.json {
        let mut document = json::dataset(&dataset);
        document["index_base"] = args.index_base.into();
        document["file"] = file.into();
        document["side_files"] = side_files.into();
        json::print(&document)?;
    } else {
        let files = [vec![file], side_files].concat().join(", ");
        output::print(format_args!(
            "Exported {} to {}: {} rows, {} entries, index base {}.",
            text::escape(dataset.name()),
            text::escape(&files),
            dataset.rows(),
            dataset.entries(),
            args.index_base
        ))?;
    }
    Ok(Outcome::Fine)
}
