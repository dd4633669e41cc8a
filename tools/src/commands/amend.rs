//! `lastgood dismiss` and `lastgood unwatch`

use std::path::{Path, PathBuf};

use anyhow::Result;
use lastgood::Run;
use lastgood::debugger::Command;

use super::Outcome;
use crate::output::debugger::{watchpoint_table, watchpoints_json};
use crate::output::json::{self, json};
use crate::output::{self, text};

/// Dismiss the hits of a watchpoint, so that they no longer hold the last good checkpoint back
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood dismiss runs/gpt2 3")]
pub struct Dismiss {
    /// The run's folder or URL; a live trainer takes the order itself
    run: PathBuf,
    /// The watchpoint whose hits so far are meant, even if it was deleted [default: all]
    id: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Delete a watchpoint that is stored in a run, so that its next training goes without it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood unwatch runs/gpt2 3")]
pub struct Unwatch {
    /// The run's folder or URL; a live trainer must be paused
    run: PathBuf,
    /// The watchpoint, as `show` numbers them [default: all]
    id: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn dismiss(args: Dismiss) -> Result<Outcome> {
    let run = amended(&args.run, Command::Dismiss(args.id))?;
    let (bad, good) = (run.timeline().first_bad_step()?, run.timeline().last_good()?);
    if args.json {
        json::print(&json!({ "first_bad_step": bad, "last_good": good }))?;
    } else {
        let still = bad.map(|step| format!(" The run is still bad from step {step}; `lastgood replay` says why."));
        let (good, still) = (text::or_dash(good.map(|step| format!("step {step}"))), still.unwrap_or_default());
        output::print(format_args!("Dismissed. Last good checkpoint: {good}.{still}"))?;
    }
    Ok(Outcome::Fine)
}

pub fn unwatch(args: Unwatch) -> Result<Outcome> {
    let left = amended(&args.run, Command::Unwatch(args.id))?.timeline().recordings().watchpoints()?;
    match () {
        () if args.json => json::print(&json!({ "watchpoints": watchpoints_json(&left) })),
        () if left.is_empty() => output::print("No watchpoint is left."),
        () => output::print(watchpoint_table(&left)),
    }?;
    Ok(Outcome::Fine)
}

fn amended(path: &Path, command: Command) -> Result<Run> {
    Run::amend(path, command)?;
    Ok(Run::open_readonly(path)?)
}
