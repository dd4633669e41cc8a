//! `lastgood diff`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use lastgood::{Diff, Evidence, FirstDifference, Origin, Run};

use super::Outcome;
use crate::choice;
use crate::output::json::{self, Json, json};
use crate::output::table::Table;
use crate::output::{self, text};

/// Find the first step and tensor at which two runs differ
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood diff runs/monday runs/tuesday --tolerance 1e-6")]
pub struct Args {
    /// One run's folder or URL
    a: PathBuf,
    /// The other run's folder or URL
    b: PathBuf,
    /// Let each number be off by this much [default: the bits must be equal]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    tolerance: Option<f64>,
    /// Read A's timeline as it stood when attempt N ended
    #[arg(long, value_name = "N")]
    attempt_a: Option<u32>,
    /// Read B's timeline as it stood when attempt N ended
    #[arg(long, value_name = "N")]
    attempt_b: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let runs = [Run::open_readonly(&args.a)?, Run::open_readonly(&args.b)?];
    let (a, b) = (choice::timeline(&runs[0], args.attempt_a)?, choice::timeline(&runs[1], args.attempt_b)?);
    let diff = args.tolerance.map_or_else(|| a.diff(&b), |tolerance| a.diff_within(&b, tolerance))?;
    runs.iter().for_each(output::warnings);
    if args.json { json::print(&to_json(&diff, &args)) } else { output::print(to_text(&diff, &args)) }?;
    ensure!(diff.compared > 0, "the runs share no tensor or scalar at any step; record the same names in both");
    Ok(Outcome::fine_if(diff.first_difference.is_none()))
}

fn kind(origin: Origin) -> &'static str {
    match origin {
        Origin::Recording => "recorded tensor",
        Origin::Scalar => "scalar",
        Origin::Checkpoint => "checkpoint tensor",
        _ => "other",
    }
}

fn source(origin: Origin) -> &'static str {
    match origin {
        Origin::Recording => "recording",
        Origin::Scalar => "scalar",
        Origin::Checkpoint => "checkpoint",
        _ => "other",
    }
}

fn to_json(diff: &Diff, args: &Args) -> Json {
    let first = diff.first_difference.as_ref().map(|it| {
        let (by, detail) = match &it.evidence {
            Evidence::Layout { pair: [a, b], .. } => ("layout", json!({ "a": a, "b": b })),
            Evidence::Values { index, pair: [a, b], .. } => {
                ("values", json!({ "index": index, "a": json::float(*a), "b": json::float(*b) }))
            }
            Evidence::Stats { name, pair: [a, b], .. } => {
                ("stats", json!({ "stat": name, "a": json::float(*a), "b": json::float(*b) }))
            }
            _ => ("hash", json!({})),
        };
        json!({
            "step": it.step, "name": it.name, "rank": it.rank, "slot": it.slot,
            "source": source(it.source), "by": by, "detail": detail,
        })
    });
    let side = |side: usize, path: &PathBuf| {
        let names =
            diff.unmatched[side].iter().map(|(origin, name)| json!({ "source": source(*origin), "name": name }));
        json!({ "path": path.to_string_lossy(), "last_step": diff.last_steps[side], "unmatched": Json::from_iter(names) })
    };
    let config = diff
        .config_differences
        .iter()
        .map(|(key, [a, b])| json!({ "key": key, "a": a.as_ref().map(json::value), "b": b.as_ref().map(json::value) }));
    json!({
        "first_difference": first,
        "tolerance": args.tolerance,
        "compared": diff.compared,
        "passed_on_stats": diff.passed_on_stats,
        "a": side(0, &args.a),
        "b": side(1, &args.b),
        "config_differences": Json::from_iter(config),
    })
}

fn describe(it: &FirstDifference) -> String {
    let place = match (it.slot, it.rank) {
        (0, 0) => String::new(),
        (0, rank) => format!(" on rank {rank}"),
        (slot, rank) => format!(" (slot {slot}, rank {rank})"),
    };
    let evidence = match &it.evidence {
        Evidence::Layout { pair: [a, b], .. } => format!("{a} against {b}"),
        Evidence::Values { pair: [a, b], .. } if it.source == Origin::Scalar => format!("{a:?} against {b:?}"),
        Evidence::Values { index, pair: [a, b], .. } => format!("element {index} is {a:?} against {b:?}"),
        Evidence::Stats { name, pair: [a, b], .. } => format!("by its statistics, {name} is {a:?} against {b:?}"),
        _ => "the hashes differ".into(),
    };
    format!("First difference at step {}, in {} {}{place}: {evidence}", it.step, kind(it.source), it.name)
}

fn to_text(diff: &Diff, args: &Args) -> String {
    let pairs = text::count(diff.compared as usize, "pair");
    let mut lines = vec![match (&diff.first_difference, args.tolerance) {
        (Some(first), _) => describe(first),
        _ if diff.compared == 0 => "Nothing could be compared".into(),
        (None, None) => format!("Identical in what they share: {pairs} of tensors and scalars"),
        (None, Some(tolerance)) => format!("Within {tolerance:?} in what they share: {pairs} of tensors and scalars"),
    }];
    if diff.passed_on_stats > 0 {
        let tensors = text::count(diff.passed_on_stats as usize, "tensor");
        lines.push(format!("{tensors} with unequal bits passed on statistics alone, as the values were not kept"));
    }
    let paths = [args.a.display(), args.b.display()];
    if diff.last_steps[0] != diff.last_steps[1] {
        let [a, b] = diff.last_steps.map(text::or_dash);
        lines.push(format!("{} ends at step {a}, and {} at step {b}", paths[0], paths[1]));
    }
    for (path, unmatched) in paths.iter().zip(&diff.unmatched) {
        for names in unmatched.chunk_by(|a, b| a.0 == b.0) {
            let (count, list) = (text::count(names.len(), kind(names[0].0)), names.iter().map(|(_, name)| name));
            lines.push(format!("{count} of {path} had no match: {}", text::abridged(list)));
        }
    }
    let rows = diff.config_differences.iter().map(|(key, [a, b])| {
        [if key.is_empty() { "(all)" } else { key }.into(), text::or_dash(a.as_ref()), text::or_dash(b.as_ref())]
    });
    let config = Table::new(&["CONFIG", "A", "B"], rows);
    let page = lines.iter().map(text::escape).collect::<Vec<_>>().join("\n");
    if config.is_empty() { page } else { format!("{page}\n\n{config}") }
}
