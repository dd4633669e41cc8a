//! `lastgood fork`

use std::path::PathBuf;

use anyhow::Result;
use lastgood::{Run, Sharing, Which};

use super::Outcome;
use crate::choice;
use crate::output::json::{self, json};
use crate::output::{self, text};

/// Start a new run from a checkpoint of another, with its history and data sets
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood fork runs/gpt2 runs/gpt2-lower-rate --step good")]
pub struct Args {
    /// The run's folder or URL; it may be in use, and is not changed
    run: PathBuf,
    /// The new run's folder or URL, which must be missing or empty
    new: PathBuf,
    /// The checkpoint: a step's number, good or best [default: the newest]
    #[arg(long, value_name = "S|good|best", value_parser = choice::parse_step)]
    step: Option<Which>,
    /// Fork the timeline as it stood when attempt N ended
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Copy the packs instead of linking them, as a backup should
    #[arg(long)]
    copy: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let run = Run::open_readonly(&args.run)?;
    let timeline = choice::timeline(&run, args.attempt)?;
    let sharing = if args.copy { Sharing::Copy } else { Sharing::Link };
    let step = timeline.fork(&args.new, args.step.unwrap_or(Which::Newest), sharing)?;
    output::warnings(&run);
    let (parent, new) = (args.run.to_string_lossy(), args.new.to_string_lossy());
    if args.json {
        json::print(&json!({ "path": new, "forked_from": parent, "step": step }))?;
    } else {
        output::print(text::escape(format_args!("Forked {parent} at step {step} into {new}.")))?;
    }
    Ok(Outcome::Fine)
}
