//! `lastgood ls`

use std::path::PathBuf;

use anyhow::Result;

use super::Outcome;
use crate::output::json::{self, json};
use crate::output::table::Table;
use crate::output::{self, text};
use crate::search::{Found, fault, find, found_json};

/// List the runs under a folder
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood ls runs")]
pub struct Args {
    /// The folder or URL to search, at any depth
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let runs = find(&args.dir, |_| true, |error| output::note("warning", format_args!("{error:#}")))?;
    if args.json {
        json::print(&json!({ "runs": runs.iter().map(found_json).collect::<Vec<_>>() }))?;
    } else if runs.is_empty() {
        output::print(format_args!("There are no runs under {}.", text::escape(args.dir.display())))?;
    } else {
        let header = ["RUN", "STATUS", ">STEP", ">CHECKPOINT", ">ATTEMPT", "UPDATED"];
        output::print(Table::new(&header, runs.iter().map(row)))?;
        for error in runs.iter().filter_map(|(_, summary)| summary.as_ref().err()) {
            output::note("warning", error);
        }
    }
    Ok(Outcome::fine_if(runs.iter().all(|(_, summary)| summary.is_ok())))
}

fn row((path, summary): &Found) -> [String; 6] {
    let name = path.strip_prefix(".").ok().filter(|rest| rest != &"").unwrap_or(path).display().to_string();
    match summary {
        Ok(summary) => [
            name,
            text::status(summary.status),
            summary.step.to_string(),
            text::or_dash(summary.checkpoint),
            summary.attempt.to_string(),
            text::time(summary.updated),
        ],
        Err(error) => [&name, fault(error), "-", "-", "-", "-"].map(String::from),
    }
}
