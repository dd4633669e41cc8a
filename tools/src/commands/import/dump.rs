//! Imports a MindSpore dump as recorded tensors.

use anyhow::Result;
use lastgood::exchange::{DumpImport, ImportedDump};

use super::{Args, into_run};
use crate::output;
use crate::output::json::{self, Json, json};
use crate::output::progress::Progress;

pub fn run(args: &Args) -> Result<bool> {
    let ImportedDump { tensors, steps, ranks, unordered, .. } = into_run(&args.run, |run| {
        let progress = Progress::new("importing");
        run.import_dump(&args.file, &DumpImport::new().progress(&|done, total| progress.set(done, total)))
    })?;
    if !unordered.is_empty() {
        output::note(
            "warning",
            format_args!("ranks {unordered:?} have operators that no execution order lists; those go by timestamp"),
        );
    }
    if args.json {
        let ranks: Json =
            ranks.iter().map(|rank| json!({ "rank": rank, "unordered": unordered.contains(rank) })).collect();
        return json::print(&json!({ "content": "dump", "tensor_count": tensors, "steps": steps, "ranks": ranks }));
    }
    output::print(format_args!(
        "Imported the dump. Tensors: {tensors}, steps: {}, ranks: {}.",
        steps.len(),
        ranks.len()
    ))
}
