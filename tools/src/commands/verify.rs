//! `lastgood verify`

use std::path::PathBuf;

use anyhow::Result;
use lastgood::{Run, Verification};

use super::Outcome;
use crate::output::json::{self, Json, json};
use crate::output::progress::Progress;
use crate::output::{self, text};

/// Read everything that a run holds, and name what is damaged
#[derive(clap::Args)]
#[command(after_help = "Exits 1 if there is damage.\n\nExample:\n  lastgood verify runs/gpt2")]
pub struct Args {
    /// The run's folder or URL; it may be in use, and is not changed
    run: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let progress = Progress::new("verifying");
    let report = Run::verify(&args.run, |done, total| progress.set(done, total))?;
    drop(progress);
    report.warnings.iter().for_each(|warning| output::note("warning", warning));
    // A pack has no second copy to be rebuilt from.
    let repairable = report.findings.iter().any(|it| it.file.ends_with("journal") || it.file.ends_with("FORMAT"));
    let repair = (repairable && !crate::location::is_url(&args.run))
        .then(|| format!("lastgood repair {}", text::quote_path(&args.run)));
    if args.json {
        let mut document = to_json(&report);
        document["repair_command"] = repair.into();
        json::print(&document)?;
    } else {
        let advice = repair.map(|command| format!("\nTo save what can be saved:  {}", text::escape(command)));
        output::print(to_text(&report) + &advice.unwrap_or_default())?;
    }
    Ok(Outcome::fine_if(report.findings.is_empty()))
}

pub(super) fn to_json(report: &Verification) -> Json {
    let findings = (report.findings.iter()).map(
        |it| json!({ "file": it.file.to_string_lossy(), "detail": it.detail, "steps": it.steps, "items": it.items }),
    );
    json!({
        "whole": report.findings.is_empty(),
        "checkpoint_count": report.checkpoints,
        "dataset_count": report.datasets,
        "bytes": report.bytes,
        "findings": findings.collect::<Json>(),
    })
}

pub(super) fn to_text(report: &Verification) -> String {
    let mut lines = Vec::new();
    for finding in &report.findings {
        lines.push(format!("{}: {}", finding.file.display(), finding.detail));
        if !finding.steps.is_empty() {
            lines.push(format!("  steps:    {}", text::abridged(&finding.steps)));
        }
        if !finding.items.is_empty() {
            lines.push(format!("  affects:  {}", text::abridged(&finding.items)));
        }
    }
    let verdict = match report.findings.len() {
        0 => "The run is whole".into(),
        files => format!("The run has {}", text::count(files, "damaged file")),
    };
    lines.push(format!(
        "{verdict}. Checked {} and {} ({}).",
        text::count(report.checkpoints, "checkpoint"),
        text::count(report.datasets, "data set"),
        text::bytes(report.bytes)
    ));
    lines.iter().map(text::escape).collect::<Vec<_>>().join("\n")
}
