//! `lastgood push` and `lastgood pull`

use std::path::{Path, PathBuf};

use anyhow::Result;
use lastgood::Run;
use lastgood::mirror::Transfer;

use super::Outcome;
use crate::output::json::{self, json};
use crate::output::progress::Progress;
use crate::output::{self, text};

/// Upload what a bucket lacks of a run
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood push runs/gpt2 s3://my-bucket/runs/gpt2")]
pub struct Push {
    /// The run's folder; it may be in use
    run: PathBuf,
    /// A vacant address, or one that has an earlier state of this run: s3://, gs://, az:// or file://
    url: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Download what a folder lacks of a run in a bucket
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood pull file:///mnt/backup/gpt2 runs/gpt2")]
pub struct Pull {
    /// The run's address: s3://, gs://, az:// or file://. It may be in use, and is not changed
    url: PathBuf,
    /// A missing or empty folder, or one that has an earlier state of this run
    run: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn push(args: Push) -> Result<Outcome> {
    let progress = Progress::new("uploading");
    let transfer = Run::push(&args.run, &args.url, |done, total| progress.set(done, total))?;
    drop(progress);
    report(transfer, &args.run, &args.url, args.json)
}

pub fn pull(args: Pull) -> Result<Outcome> {
    let progress = Progress::new("downloading");
    let transfer = Run::pull(&args.url, &args.run, |done, total| progress.set(done, total))?;
    drop(progress);
    report(transfer, &args.url, &args.run, args.json)
}

fn report(Transfer { checkpoint, bytes, .. }: Transfer, from: &Path, to: &Path, json: bool) -> Result<Outcome> {
    let (from, to) = (from.to_string_lossy(), to.to_string_lossy());
    if json {
        json::print(&json!({ "from": from, "to": to, "checkpoint": checkpoint, "bytes": bytes }))?;
    } else {
        let newest =
            checkpoint.map_or("It has no checkpoint".into(), |step| format!("Its newest checkpoint is step {step}"));
        output::print(text::escape(format_args!("Copied {} from {from} to {to}. {newest}.", text::bytes(bytes))))?;
    }
    Ok(Outcome::Fine)
}
