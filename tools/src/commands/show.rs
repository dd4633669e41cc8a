//! `lastgood show`

use std::path::PathBuf;

use anyhow::Result;
use lastgood::Run;

use super::Outcome;
use crate::output::overview::Overview;
use crate::output::{self, json};

/// Show a run's status, attempts, checkpoints, sessions, counters and data sets
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood show runs/gpt2")]
pub struct Args {
    /// The run's folder or URL; it may be in use
    run: PathBuf,
    /// Give the config and checkpoints of the timeline as it stood when attempt N ended
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// List every attempt and checkpoint, however many
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let run = Run::open_readonly(&args.run)?;
    let report = Overview::read(&run, args.run, args.attempt)?;
    output::warnings(&run);
    if args.json { json::print(&report.to_json()) } else { output::print(report.to_text(args.all)) }?;
    Ok(Outcome::Fine)
}
