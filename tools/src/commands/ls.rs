//! `lastgood ls`

use std::path::PathBuf;

use anyhow::Result;

use super::Outcome;
use crate::output::json::{self, json};
use crate::output::table::Table;
use crate::output::{self, text};
use crate::search::standings;
use crate::standing::{Standing, fault, fault_json};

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
    let runs = standings(&args.dir, |error| output::note("warning", format_args!("{error:#}")))?;
    let trouble = |(_, it): &Listed| it.as_ref().map_or_else(|error| Some(error.to_string()), |it| it.damage.clone());
    if args.json {
        let one = |(path, it): &Listed| it.as_ref().map_or_else(|error| fault_json(path, error), |it| it.to_json(path));
        json::print(&json!({ "runs": runs.iter().map(one).collect::<Vec<_>>() }))?;
    } else if runs.is_empty() {
        output::print(format_args!("There are no runs under {}.", text::escape(args.dir.display())))?;
    } else {
        let header = ["RUN", "STATUS", ">STEP", ">CHECKPOINT", ">ATTEMPT", "UPDATED"];
        output::print(Table::new(&header, runs.iter().map(row)))?;
        runs.iter().filter_map(trouble).for_each(|trouble| output::note("warning", trouble));
    }
    Ok(Outcome::fine_if(runs.iter().all(|run| trouble(run).is_none())))
}

type Listed = (PathBuf, lastgood::Result<Standing>);

fn row((path, standing): &Listed) -> [String; 6] {
    let name = path.strip_prefix(".").ok().filter(|rest| rest != &"").unwrap_or(path).display().to_string();
    match standing {
        Ok(standing @ Standing { summary, .. }) => [
            name,
            standing.status(),
            summary.step.to_string(),
            text::or_dash(summary.checkpoint),
            summary.attempt.to_string(),
            text::time(summary.updated),
        ],
        Err(error) => [&name, fault(error), "-", "-", "-", "-"].map(String::from),
    }
}
