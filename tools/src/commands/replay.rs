//! `lastgood replay`

use std::path::PathBuf;

use anyhow::Result;
use lastgood::debugger::{FoldedHit, Recordings, Replay, StreamKind, Watchpoint};
use lastgood::{Run, Value};

use super::Outcome;
use crate::output::json::{self, Json, json};
use crate::output::replay::{abandoned, first_evidence, folded_json, fork_command, found};
use crate::output::table::Table;
use crate::output::{self, debugger, text};

/// Find the first bad tensor, and the checkpoint to go back to
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lastgood replay runs/gpt2\n  \
    lastgood replay runs/gpt2 --watch tensor_too_large:max_gt=100@encoder")]
pub struct Args {
    /// The run's folder; it may be in use
    run: PathBuf,
    /// CONDITION[:PARAMETER=VALUE,..][@NODE,..]; without any, it looks for NaNs and infinities
    #[arg(long, value_name = "CONDITION")]
    watch: Vec<Watchpoint>,
    /// Watch for the usual faults: dead or stuck weights, overflow and saturated activations
    #[arg(long)]
    recommended: bool,
    /// The timeline as it stood when attempt N ended
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// List every hit, however many
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Report<'a> {
    args: &'a Args,
    replay: Replay,
    recordings: Recordings,
    several_ranks: bool,
    /// The attempt that was replayed, unless it is the newest.
    attempt: Option<u32>,
    /// Whether a resume from "good" picks the replay's checkpoint.
    good_agrees: bool,
    /// An earlier attempt, with its first hit, if the timeline has none.
    abandoned: Option<(u32, FoldedHit)>,
}

pub fn run(args: Args) -> Result<Outcome> {
    let run = Run::open_readonly(&args.run)?;
    let report = Report::read(&run, &args)?;
    output::warnings(&run);
    // The recommended ones come last, and are meant only for such nodes as exist.
    for id in report.replay.unmatched.iter().filter(|&&id| id <= args.watch.len() as u64) {
        output::note("warning", format_args!("{} matches nothing that was recorded", report.replay.watchpoints[id]));
    }
    if args.json { json::print(&report.to_json()?) } else { output::print(report.to_text()?) }?;
    Ok(Outcome::fine_if(report.replay.hits.is_empty()))
}

impl<'a> Report<'a> {
    fn read(run: &Run, args: &'a Args) -> Result<Self> {
        let mut watchpoints = args.watch.clone();
        if args.recommended {
            watchpoints.extend(Watchpoint::recommended());
        }
        let timeline = args.attempt.map_or(Ok(run.timeline()), |attempt| run.timeline_of(attempt))?;
        let (replay, attempts) = (timeline.replay(&watchpoints)?, run.attempts()?);
        let attempt = args.attempt.filter(|&id| attempts.last().is_some_and(|newest| newest.id != id));
        let abandoned = if args.attempt.is_none() { abandoned(run, &replay, &watchpoints)? } else { None };
        Ok(Report {
            good_agrees: attempt.is_none() && (watchpoints.is_empty() || timeline.last_good()? == replay.last_good),
            several_ranks: run
                .stream(StreamKind::Tensor)
                .ranks()?
                .into_iter()
                .chain(timeline.scalar_ranks()?)
                .any(|rank| rank > 0),
            recordings: timeline.recordings(),
            args,
            replay,
            attempt,
            abandoned,
        })
    }

    fn first(&self) -> Option<&FoldedHit> {
        first_evidence(&self.replay).or(self.replay.hits.first())
    }

    fn first_lasting(&self) -> Option<&FoldedHit> {
        self.replay.hits.iter().find(|hit| hit.lasting)
    }

    fn batches(&self, hit: &FoldedHit) -> Result<Vec<Value>> {
        Ok(self.recordings.batches(hit.first.step, hit.first.rank)?)
    }

    fn quoted_run(&self) -> String {
        text::quote_path(&self.args.run)
    }

    fn fork_command(&self) -> Option<String> {
        let step = self.replay.last_good.filter(|_| self.replay.first_bad_step.is_some())?;
        fork_command(&self.args.run, step, self.attempt)
    }

    fn replay_command(&self, attempt: u32) -> String {
        let watches: Vec<_> =
            self.args.watch.iter().map(|it| format!(" --watch {}", text::quote(&it.to_string()))).collect();
        let recommended = if self.args.recommended { " --recommended" } else { "" };
        format!("lastgood replay {} --attempt {attempt}{}{recommended}", self.quoted_run(), watches.concat())
    }

    fn to_json(&self) -> Result<Json> {
        let lead = |hit: &FoldedHit| -> Result<Json> {
            let mut object = folded_json(&self.replay, hit);
            object["batches"] = self.batches(hit)?.iter().map(json::value).collect();
            Ok(object)
        };
        let abandoned = self.abandoned.as_ref().map(|(id, hit)| {
            json!({ "attempt": id, "step": hit.first.step, "name": hit.first.name, "command": self.replay_command(*id) })
        });
        Ok(json!({
            "hits": self.replay.hits.iter().map(|hit| folded_json(&self.replay, hit)).collect::<Json>(),
            "first": self.first().map(lead).transpose()?,
            "first_lasting": self.first_lasting().map(lead).transpose()?,
            "first_bad_step": self.replay.first_bad_step,
            "last_good": self.replay.last_good,
            "fork": self.fork_command(),
            "watchpoints": debugger::watchpoints_json(&self.replay.watchpoints),
            "unmatched": self.replay.unmatched,
            "records": self.replay.records,
            "abandoned": abandoned,
        }))
    }

    fn to_text(&self) -> Result<String> {
        let mut paragraphs = Vec::new();
        match self.first() {
            None if self.replay.records == 0 => {
                paragraphs.push("No hits. No tensors were recorded, so only the scalars were judged.".into());
            }
            None => paragraphs.push(format!("No hits in {}.", text::count(self.replay.records as usize, "record"))),
            Some(first) => {
                paragraphs.push(self.lead("First hit", first)?);
                if let Some(lasting) = self.first_lasting().filter(|_| !first.lasting) {
                    paragraphs.push(self.lead("First lasting hit", lasting)?);
                }
            }
        }
        if self.replay.hits.len() > 1 {
            paragraphs.push(if self.args.all { self.table() } else { self.table().abridged() }.to_string());
        }
        paragraphs.push(lines(self.advice()));
        if let Some((id, hit)) = &self.abandoned {
            paragraphs.push(lines([
                format!("Attempt {id}, which a resume cut off, has a hit: {}.", self.place(hit)),
                format!("  {}", self.replay_command(*id)),
            ]));
        }
        Ok(paragraphs.join("\n\n"))
    }

    fn place(&self, FoldedHit { first, .. }: &FoldedHit) -> String {
        let rank = if self.several_ranks { format!(" on rank {}", first.rank) } else { String::new() };
        format!("{} at step {}{rank}", debugger::node(&first.name, first.slot), first.step)
    }

    fn lead(&self, title: &str, hit: &FoldedHit) -> Result<String> {
        let mut facts = vec![
            format!("{title}: {}", self.place(hit)),
            format!("  {}: {}", self.replay.watchpoints[&hit.first.watchpoint], found(hit)),
            format!("  {}", self.course(hit)?),
        ];
        let batches = self.batches(hit)?;
        if !batches.is_empty() {
            facts.push(format!("  Batch: {}", text::abridged(batches)));
        }
        Ok(lines(facts))
    }

    /// What became of it afterwards.
    fn course(&self, hit: &FoldedHit) -> Result<String> {
        let FoldedHit { first, last_step, .. } = hit;
        let extent = format!("hit at {}, last at step {last_step}", text::count(hit.steps as usize, "step"));
        if hit.lasting {
            return Ok(format!("It lasts to the end: {extent}."));
        } else if hit.stats.is_finite() {
            return Ok(format!("It was {extent}."));
        }
        let newest = self.recordings.latest(&first.name, first.slot, first.rank, u64::MAX)?;
        Ok(match newest.is_some_and(|newest| newest.step == *last_step && !newest.stats.is_finite()) {
            true => format!("It was infinite from the start, as a mask is: {extent}."),
            false => format!("It passed: {extent}."),
        })
    }

    fn table(&self) -> Table {
        let rows = self.replay.hits.iter().map(|hit| {
            let first = &hit.first;
            [
                first.step.to_string(),
                hit.last_step.to_string(),
                hit.steps.to_string(),
                first.rank.to_string(),
                debugger::node(&first.name, first.slot),
                self.replay.watchpoints[&first.watchpoint].condition.name().into(),
                format!("{}{}", found(hit), if hit.lasting { ", lasting" } else { "" }),
            ]
        });
        Table::new(&[">FIRST", ">LAST", ">STEPS", ">RANK", "NAME", "CONDITION", "FOUND"], rows)
    }

    fn advice(&self) -> Vec<String> {
        let (bad, good) = match (self.replay.first_bad_step, self.replay.last_good) {
            (None, None) => return vec!["There is no checkpoint.".into()],
            (None, Some(good)) => return vec![format!("Last good checkpoint: step {good}, the newest.")],
            (Some(bad), None) => return vec![format!("There is no checkpoint before step {bad}; start a new run.")],
            (Some(bad), Some(good)) => (bad, good),
        };
        let live = self.replay.hits.iter().all(|hit| hit.first.step != bad);
        let cause = if live { ", by a live hit or a lasting overflow" } else { "" };
        let mut advice = vec![format!("Last good checkpoint: step {good}. The run is bad from step {bad}{cause}.")];
        advice.extend(self.fork_command().map(|command| format!("  Fork from it:  {command}")));
        if self.attempt.is_none() {
            let which = if self.good_agrees { "\"good\"".into() } else { good.to_string() };
            advice.push(format!("  Or go back:    run.resume(state, {which})"));
        }
        advice
    }
}

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(text::escape).collect::<Vec<_>>().join("\n")
}
