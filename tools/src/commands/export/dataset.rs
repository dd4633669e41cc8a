//! A data set, as LIBSVM.

use anyhow::{Result, bail};
use lastgood::Run;
use lastgood::exchange::{Export, IndexBase};

use super::Args;
use crate::output::progress::Progress;
use crate::output::{self, json, text};

pub fn run(run: &Run, args: &Args) -> Result<bool> {
    let index_base = args.index_base.unwrap_or(0);
    let dataset = match (&args.dataset, &run.dataset_names()?[..]) {
        (Some(name), _) | (None, [name]) => run.dataset(name)?,
        (None, []) => bail!("{} has no data set to export; {}", args.run.display(), super::ENDINGS),
        (None, names) => bail!("the run has several data sets; pass --dataset with one of: {}", names.join(", ")),
    };
    let report = {
        let progress = Progress::new("exporting");
        // The bar counts bytes, so rows are scaled to the stored size.
        let bytes: u64 = dataset.page_infos().iter().map(|page| page.bytes).sum();
        let advance = |done, total| progress.set((done as f64 / total as f64 * bytes as f64) as u64, bytes);
        let base = if index_base == 1 { IndexBase::One } else { IndexBase::Zero };
        dataset.export_libsvm(&args.file, &Export::new().index_base(base).progress(&advance))?
    };
    if report.unlabelled {
        output::note("warning", format_args!("the rows have no labels, so each line starts with 0"));
    }
    let file = args.file.to_string_lossy();
    let side_files: Vec<_> = report.side_files.iter().map(|path| path.to_string_lossy()).collect();
    if args.json {
        let mut document = json::dataset(&dataset);
        document["index_base"] = index_base.into();
        document["file"] = file.into();
        document["side_files"] = side_files.into();
        json::print(&document)
    } else {
        let files = [vec![file], side_files].concat().join(", ");
        output::print(format_args!(
            "Exported {} to {}: {} rows, {} entries, index base {}.",
            text::escape(dataset.name()),
            text::escape(&files),
            dataset.rows(),
            dataset.entries(),
            index_base
        ))
    }
}
