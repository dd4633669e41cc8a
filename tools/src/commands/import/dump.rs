//! A MindSpore dump, as recorded tensors.

use anyhow::Result;
use lastgood::exchange::DumpReport;

use super::{Args, into_run};
use crate::output::progress::Progress;
use crate::output::{self, json};

pub fn run(args: &Args) -> Result<bool> {
    let DumpReport { tensors, steps, ranks, unordered, .. } = into_run(&args.run, |run| {
        let progress = Progress::new("importing");
        run.import_dump(&args.file, |done, total| progress.set(done, total))
    })?;
    if !unordered.is_empty() {
        output::note(
            "warning",
            format_args!("ranks {unordered:?} have operators that no execution order lists; those go by timestamp"),
        );
    }
    if args.json {
        return json::print(
            &serde_json::json!({"tensors": tensors, "steps": steps, "ranks": ranks, "unordered": unordered}),
        );
    }
    output::print(format_args!(
        "Imported the dump. Tensors: {tensors}, steps: {}, ranks: {}.",
        steps.len(),
        ranks.len()
    ))
}
