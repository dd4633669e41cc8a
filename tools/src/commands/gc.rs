//! `lastgood gc`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::value_parser;
use lastgood::{Gc, GcPlan, Goal, Retention, Run};

use super::Outcome;
use crate::output::json::{self, Json, json};
use crate::output::{self, text};

/// Remove what a run no longer needs, and compact it
#[derive(clap::Args)]
#[command(after_help = "Without options it removes only data that nothing refers to. With any --keep option, the \
checkpoints that none of them names are removed, except the newest, the best and the last good one.\n\n\
Example:\n  lastgood gc runs/gpt2 --keep-last 3 --keep-best val_loss:min --abandoned --dry-run")]
pub struct Args {
    /// The run's folder or URL; it may be in use only with --dry-run
    run: PathBuf,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Keep the newest N checkpoints
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    keep_last: Option<u64>,
    /// Keep the checkpoints whose step is a multiple of N
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    keep_every: Option<u64>,
    /// Keep the checkpoint with the lowest or highest value of a scalar
    #[arg(long, value_name = "NAME:min|max", value_parser = best)]
    keep_best: Option<(String, Goal)>,
    /// Remove the checkpoints, scalars and events that resumes have cut off
    #[arg(long)]
    abandoned: bool,
    /// Remove the events of each stream's earlier epochs
    #[arg(long)]
    old_epochs: bool,
    /// Remove the values of recorded tensors; their statistics stay
    #[arg(long)]
    values: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn best(text: &str) -> Result<(String, Goal), &'static str> {
    match text.rsplit_once(':') {
        Some((name, "min")) if !name.is_empty() => Ok((name.into(), Goal::Min)),
        Some((name, "max")) if !name.is_empty() => Ok((name.into(), Goal::Max)),
        _ => Err("give a scalar's name and min or max, as in val_loss:min"),
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut retention = args.keep_last.into_iter().fold(Retention::new(), Retention::keep_last);
    retention = args.keep_every.into_iter().fold(retention, Retention::keep_every);
    if let Some((name, goal)) = args.keep_best {
        retention = retention.keep_best(name, goal);
    }
    let mut gc = Gc::default();
    (gc.retention, gc.dry_run) = (retention, args.dry_run);
    (gc.abandoned, gc.old_epochs, gc.values) = (args.abandoned, args.old_epochs, args.values);
    let plan = Run::gc(&args.run, &gc)?;
    if args.json { json::print(&to_json(&plan, gc.dry_run)) } else { output::print(to_text(&plan, gc.dry_run)) }?;
    Ok(Outcome::Fine)
}

fn to_json(plan: &GcPlan, dry_run: bool) -> Json {
    let checkpoints = plan.checkpoints.iter().map(|(attempt, step)| json!({ "attempt": attempt, "step": step }));
    json!({
        "dry_run": dry_run,
        "checkpoints": checkpoints.collect::<Json>(),
        "value_count": plan.scalars,
        "event_count": plan.events,
        "value_bytes": plan.value_bytes,
        "bytes": plan.bytes,
    })
}

fn to_text(plan: &GcPlan, dry_run: bool) -> String {
    if *plan == GcPlan::default() {
        return "There is nothing to remove.".into();
    }
    let mut steps = BTreeMap::<u32, Vec<u64>>::new();
    plan.checkpoints.iter().for_each(|&(attempt, step)| steps.entry(attempt).or_default().push(step));
    let mut lines = vec![if dry_run { "Would remove:" } else { "Removed:" }.to_owned()];
    for (attempt, steps) in steps {
        let count = text::count(steps.len(), "checkpoint");
        lines.push(format!("  {count} of attempt {attempt}: {}", text::abridged(steps)));
    }
    for (count, noun) in [(plan.scalars, "logged value"), (plan.events, "event")] {
        lines.extend((count > 0).then(|| format!("  {}", text::count(count as usize, noun))));
    }
    lines.extend((plan.value_bytes > 0).then(|| format!("  {} of recorded values", text::bytes(plan.value_bytes))));
    lines.push(format!("  {} of packs in all; what a fork shares stays on disk", text::bytes(plan.bytes)));
    lines.join("\n")
}
