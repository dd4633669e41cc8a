//! Exports a data set as a LIBSVM file.

use anyhow::{Result, bail};
use lastgood::Run;
use lastgood::exchange::{DatasetExport, IndexBase};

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
        let advance = |done, total| progress.set(done, total);
        let base = if index_base == 1 { IndexBase::One } else { IndexBase::Zero };
        dataset.export(&args.file, &DatasetExport::new().index_base(base).progress(&advance))?
    };
    if report.unlabelled {
        output::note("warning", format_args!("the rows have no labels, so each line starts with 0"));
    }
    let files: Vec<_> = [&args.file].into_iter().chain(&report.side_files).map(|path| path.to_string_lossy()).collect();
    if args.json {
        let mut document = json::dataset(&dataset);
        document["content"] = "dataset".into();
        document["index_base"] = index_base.into();
        document["files"] = files.into();
        json::print(&document)
    } else {
        output::print(format_args!(
            "Exported {} to {}: {}, {}, index base {}.",
            text::escape(dataset.name()),
            text::escape(files.join(", ")),
            text::count(dataset.rows() as usize, "row"),
            text::count(dataset.entries() as usize, "entry"),
            index_base
        ))
    }
}
