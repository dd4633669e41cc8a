//! `lastgood scalars`

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use lastgood::debugger::Series;
use lastgood::{Run, Timeline};

use super::{FOLLOW_INTERVAL, Outcome};
use crate::choice;
use crate::output::json::{self, Json, json};
use crate::output::table::Table;
use crate::output::{self, plot, text};

/// List a run's scalars, or plot one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lastgood scalars runs/gpt2\n  lastgood scalars runs/gpt2 loss --attempt 2")]
pub struct Args {
    /// The run's folder or URL
    run: PathBuf,
    /// The scalar to plot
    name: Option<String>,
    /// Read the timeline as it stood when attempt N ended
    #[arg(long, value_name = "N", conflicts_with = "follow")]
    attempt: Option<u32>,
    /// The rank that logged them
    #[arg(long, value_name = "N", default_value_t = 0)]
    rank: u32,
    /// Print the last value and then each new one, until interrupted
    #[arg(long, short)]
    follow: bool,
    /// Print JSON; with --follow, one object a line
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let run = Run::open_readonly(&args.run)?;
    let timeline = choice::timeline(&run, args.attempt)?.rank(args.rank);
    match &args.name {
        _ if args.follow => follow(&run, &args)?,
        Some(name) => one(name, &timeline.scalars(name)?, args.json)?,
        None => list(timeline, args.json)?,
    }
    output::warnings(&run);
    Ok(Outcome::Fine)
}

fn points(series: &Series) -> impl DoubleEndedIterator<Item = (u64, f64)> {
    series.steps.iter().copied().zip(series.values.iter().copied())
}

fn list(timeline: Timeline<'_>, as_json: bool) -> Result<()> {
    let (mut rows, mut objects) = (Vec::new(), Vec::new());
    for name in timeline.scalar_names()? {
        let series = timeline.scalars(&name)?;
        let Some((step, last)) = points(&series).next_back() else { continue };
        let (count, non_finite) = (series.steps.len(), series.values.iter().filter(|it| !it.is_finite()).count());
        objects.push(json!({
            "name": name,
            "value_count": count,
            "non_finite": non_finite,
            "step": step,
            "value": json::float(last),
            "gauge": series.gauge,
        }));
        rows.push([name, text::float(last), step.to_string(), count.to_string(), non_finite.to_string()]);
    }
    if as_json {
        json::print(&json!({ "scalars": objects }))?;
    } else if rows.is_empty() {
        output::print("No scalars have been logged.")?;
    } else {
        output::print(Table::new(&["NAME", ">LAST", ">STEP", ">VALUES", ">NOT FINITE"], rows))?;
    }
    Ok(())
}

fn one(name: &str, series: &Series, as_json: bool) -> Result<()> {
    if as_json {
        let values: Json = series.values.iter().copied().map(json::float).collect();
        json::print(&json!({ "name": name, "gauge": series.gauge, "steps": series.steps, "values": values }))?;
        return Ok(());
    }
    let (finite, others): (Vec<_>, Vec<_>) = points(series).partition(|(_, value)| value.is_finite());
    let mut heading = format!("{}: {}", text::escape(name), text::count(series.steps.len(), "value"));
    if let Some((step, last)) = points(series).next_back() {
        heading += &format!(", last {} at step {step}", text::float(last));
    }
    let mut lines = vec![heading];
    lines.extend(plot::draw(&finite));
    if let Some((step, value)) = others.first() {
        let count = text::count(others.len(), "value");
        lines.push(format!("Not finite, so not plotted: {count}, first {value} at step {step}"));
    }
    output::print(lines.join("\n")).map(drop)
}

fn follow(run: &Run, args: &Args) -> Result<()> {
    // For each scalar, the first step that has not been printed.
    let mut next = HashMap::<String, u64>::new();
    let (mut known_attempts, mut first_pass) = (run.attempts()?.len(), true);
    loop {
        for attempt in run.attempts()?.iter().skip(known_attempts) {
            known_attempts += 1;
            if let Some(step) = attempt.resumed_from {
                output::note("note", format_args!("attempt {} resumed from step {step}", attempt.id));
                next.values_mut().for_each(|next| *next = step.saturating_add(1).min(*next));
            }
        }
        let mut fresh = Vec::new();
        let names =
            args.name.clone().map_or_else(|| run.timeline().rank(args.rank).scalar_names(), |name| Ok(vec![name]))?;
        for name in &names {
            let from = next.entry(name.clone()).or_default();
            let series = run.timeline().rank(args.rank).scalars_in(name, *from..=u64::MAX)?;
            *from = series.steps.last().map_or(*from, |step| step.saturating_add(1));
            let old = if first_pass { series.steps.len().saturating_sub(1) } else { 0 };
            fresh.extend(points(&series).skip(old).map(|(step, value)| (step, name, value)));
        }
        fresh.sort_by_key(|&(step, ..)| step);
        for (step, name, value) in fresh {
            let line = match args.json {
                true => json!({ "step": step, "name": name, "value": json::float(value) }).to_string(),
                false => format!("step {step}  {}  {}", text::escape(name), text::float(value)),
            };
            if !output::print(line)? {
                return Ok(());
            }
        }
        first_pass = false;
        std::thread::sleep(FOLLOW_INTERVAL);
    }
}
