//! `lastgood repair`

use std::path::PathBuf;

use anyhow::Result;
use lastgood::{Repair, Run};

use super::{Outcome, verify};
use crate::output::json::{self, Json, json};
use crate::output::{self, text};

/// Make a damaged run open again; it keeps the old journal and every pack
#[derive(clap::Args)]
#[command(after_help = "Exits 1 if something was lost or damage remains.\n\nExample:\n  lastgood repair runs/gpt2")]
pub struct Args {
    /// The run's folder; it must not be in use
    run: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let repair = Run::repair(&args.run)?;
    if args.json { json::print(&to_json(&repair)) } else { output::print(to_text(&repair)) }?;
    Ok(Outcome::fine_if(repair.lost_entries == 0 && repair.lost.is_empty() && repair.remaining.findings.is_empty()))
}

fn to_json(repair: &Repair) -> Json {
    json!({
        "rebuilt": repair.rebuilt.iter().map(|path| path.to_string_lossy()).collect::<Json>(),
        "old_journal": repair.old_journal.as_ref().map(|path| path.to_string_lossy()),
        "lost_entries": repair.lost_entries,
        "lost": repair.lost,
        "remaining": verify::to_json(&repair.remaining),
    })
}

fn to_text(repair: &Repair) -> String {
    let mut lines: Vec<_> = repair.rebuilt.iter().map(|path| format!("Rebuilt {}.", path.display())).collect();
    if lines.is_empty() {
        lines.push("The journal and FORMAT needed no repair.".into());
    }
    lines.extend(repair.old_journal.iter().map(|path| format!("The old journal is kept as {}.", path.display())));
    if repair.lost_entries > 0 {
        lines.push(format!("Journal entries lost: {}. Each held a commit or a second's events.", repair.lost_entries));
    }
    lines.extend(repair.lost.iter().map(|item| format!("  lost: {item}")));
    lines = lines.iter().map(text::escape).collect();
    lines.push(verify::to_text(&repair.remaining));
    if !repair.remaining.findings.is_empty() {
        lines.push("Restore what is damaged from a backup. A resume skips damaged checkpoints.".into());
    }
    lines.join("\n")
}
