//! `lastgood demo`: trains a model twice, kills one of the trainers again and again, and compares.

mod compare;
mod data;
mod folder;
mod model;
mod report;
mod supervisor;
mod trainer;

use std::path::PathBuf;

use anyhow::{Context, Result};

use compare::Comparison;
use data::Source;
use report::Report;

/// Train a small model, kill it, resume it, and compare it with an uninterrupted run
#[derive(clap::Args, Debug)]
#[command(after_help = "Example:\n  lastgood demo runs/first --data agaricus.txt.train")]
pub struct Args {
    /// A new or empty folder for the run [default: runs/demo, or the next free runs/demo-N]
    run: Option<PathBuf>,
    /// A LIBSVM file whose labels are classes. Without it, data is generated
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Be the trainer of a run that the demo has prepared
    #[arg(long, hide = true, requires = "run")]
    trainer: bool,
    /// Have the trainer wait at this step to be killed
    #[arg(long, hide = true, requires = "trainer")]
    hold_at: Option<u64>,
}

/// Runs the demo, and returns whether the killed run is identical to the uninterrupted one.
pub fn run(args: Args) -> Result<bool> {
    if let (true, Some(path)) = (args.trainer, &args.run) {
        return trainer::train(path, args.hold_at).map(|()| true);
    }
    args.run.as_deref().map_or(Ok(()), folder::check_unused)?;

    // The data is read and checked in a temporary folder, so that a bad file leaves nothing behind.
    let scratch = tempfile::Builder::new().prefix("lastgood-demo-").tempdir();
    let scratch = scratch.context("cannot make a temporary folder")?;
    let source = Source::load(args.data.as_deref(), &scratch.path().join("source"))?;
    let reference = scratch.path().join("reference");
    let split = source.split_into(&reference)?;
    let path = folder::claim(args.run)?;
    source.split_into(&path)?;

    let mut report = Report::new(&path, args.json);
    report.data(args.data.as_deref(), split)?;
    supervisor::finish(&reference)?;
    report.reference()?;
    for target in supervisor::kill_targets() {
        report.kill(supervisor::kill_near(&path, target)?)?;
    }
    supervisor::finish(&path)?;

    let comparison = Comparison::of(&reference, &path)?;
    report.finish(&comparison)?;
    Ok(comparison.differences.is_empty())
}
