//! `lastgood migrate`

use std::path::PathBuf;

use anyhow::Result;
use lastgood::{Migration, Run};

use super::Outcome;
use crate::output;
use crate::output::json::{self, json};

/// Bring a run to the format that this version writes
#[derive(clap::Args)]
#[command(after_help = "If it is interrupted, run it again.\n\nExample:\n  lastgood migrate runs/gpt2 --dry-run")]
pub struct Args {
    /// The run's folder
    run: PathBuf,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let Migration { from, to, .. } =
        if args.dry_run { Run::plan_migration(&args.run) } else { Run::migrate(&args.run) }?;
    if args.json {
        json::print(&json!({ "dry_run": args.dry_run, "from_format": from, "to_format": to }))?;
    } else if from == to {
        output::print(format_args!("The run has format {to}, which is the current one."))?;
    } else {
        let verb = if args.dry_run { "Would migrate" } else { "Migrated" };
        output::print(format_args!("{verb} the run from format {from} to format {to}."))?;
    }
    Ok(Outcome::Fine)
}
