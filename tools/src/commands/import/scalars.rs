//! Event files, CSV or JSON Lines, as scalars.

use anyhow::{Context, Result};
use lastgood::exchange::{ImportedScalars, import_scalars};

use super::{Args, format, into_run};
use crate::output::{self, json, text};

pub fn run(args: &Args) -> Result<bool> {
    let format = format::of_scalars(args.format, &args.file).context("pass --format tensorboard, csv or jsonl")?;
    let ImportedScalars { names, points, .. } = into_run(&args.run, |run| import_scalars(run, &args.file, format))?;
    if args.json {
        return json::print(&serde_json::json!({"scalars": names, "points": points}));
    }
    output::print(format_args!(
        "Imported {} with {}: {}.",
        text::count(names.len(), "scalar"),
        text::count(points as usize, "point"),
        text::escape(text::abridged(&names))
    ))
}
