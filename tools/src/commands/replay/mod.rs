//! `lastgood replay`

mod json;
mod report;
mod text;

use std::path::PathBuf;

use anyhow::Result;
use lastgood::Run;
use lastgood::debugger::Watchpoint;

use self::report::Report;
use super::Outcome;
use crate::output;

/// Find the first bad tensor, and the checkpoint to go back to
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lastgood replay runs/gpt2\n  \
    lastgood replay runs/gpt2 --watch tensor_too_large:max_gt=100@encoder")]
pub struct Args {
    /// The run's folder or URL; it may be in use
    run: PathBuf,
    /// CONDITION[:PARAMETER=VALUE,..][@NODE,..]; without any, it looks for NaNs and infinities
    #[arg(long, value_name = "CONDITION")]
    watch: Vec<Watchpoint>,
    /// Watch for the usual faults: dead or stuck weights, overflow, saturated activations and spikes in a loss
    #[arg(long)]
    recommended: bool,
    /// Read the timeline as it stood when attempt N ended
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// List every hit, however many, and those that only lacked data
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let run = Run::open_readonly(&args.run)?;
    let report = Report::read(&run, &args)?;
    output::warnings(&run);
    // The recommended watchpoints have the last ids. They may match no node, so they get no warning.
    for id in report.replay.unmatched_watchpoints.iter().filter(|&&id| id <= args.watch.len() as u64) {
        output::note("warning", format_args!("{} matches nothing that was recorded", report.replay.watchpoints[id]));
    }
    if args.json { output::json::print(&report.to_json()?) } else { output::print(report.to_text()?) }?;
    Ok(Outcome::fine_if(report.first().is_none()))
}
