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
use trainer::Job;

/// Train a small model, kill it, resume it, and compare it with an uninterrupted run
#[derive(clap::Args, Debug)]
#[command(after_help = "Example:\n  lastgood demo runs/first --data agaricus.txt.train")]
pub struct Args {
    /// A new or empty folder for the run [default: runs/demo, or the next free runs/demo-N]
    run: Option<PathBuf>,
    /// A LIBSVM file whose labels are classes. Without it, data is generated
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Mirror the run, and delete its folder at each kill [default URL: the folder RUN-mirror, as file://]
    #[arg(long, value_name = "URL", num_args = 0..=1)]
    mirror: Option<Option<PathBuf>>,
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
        return trainer::train(&Job { path: path.clone(), mirror: args.mirror.flatten() }, args.hold_at).map(|()| true);
    }
    args.run.as_deref().map_or(Ok(()), folder::check_unused)?;
    args.mirror.iter().flatten().try_for_each(|url| folder::check_vacant(url))?;

    // The data is read and checked in a temporary folder, so that a bad file leaves nothing behind.
    let scratch = tempfile::Builder::new().prefix("lastgood-demo-").tempdir();
    let scratch = scratch.context("cannot make a temporary folder")?;
    let source = Source::load(args.data.as_deref(), &scratch.path().join("source"))?;
    let reference = Job { path: scratch.path().join("reference"), mirror: None };
    let split = source.split_into(&reference)?;
    let path = folder::claim(args.run)?;
    let mirror = args.mirror.map(|url| url.map_or_else(|| folder::mirror_beside(&path), Ok)).transpose()?;
    let job = Job { path, mirror };
    source.split_into(&job)?;

    let mut report = Report::new(&job, args.json);
    report.data(args.data.as_deref(), split)?;
    supervisor::finish(&reference)?;
    report.reference()?;
    for target in supervisor::kill_targets(&job) {
        report.kill(supervisor::kill_near(&job, target)?)?;
    }
    supervisor::finish(&job)?;

    let comparison = Comparison::of(&reference.path, &job.path)?;
    report.finish(&comparison)?;
    Ok(comparison.differences.is_empty())
}
