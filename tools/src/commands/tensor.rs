//! `lastgood tensor`

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail};
use lastgood::debugger::TensorRecord;
use lastgood::{Checkpoint, Error, Run, Timeline, Which};

use super::Outcome;
use crate::choice;
use crate::output::json::{self, Json, json};
use crate::output::record::{record_before, record_json, record_table, stored_json};
use crate::output::table::Table;
use crate::output::tensor::{Checkpointed, ViewArgs, checkpointed, view, view_stored};
use crate::output::{self, Answer, text};

/// List a step's tensors, or show one's statistics, histogram, values or change
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lastgood tensor runs/gpt2 --step good\n  \
lastgood tensor runs/gpt2 head.weight --histogram --slice '[0, 1:3]'")]
pub struct Args {
    /// The run's folder or URL
    run: PathBuf,
    /// A recorded tensor, or else one of a checkpoint
    name: Option<String>,
    /// A step's number, or that of the good or best checkpoint [default: the last that has the tensor]
    #[arg(long = "step", value_name = "S|good|best", value_parser = choice::parse_step)]
    which: Option<Which>,
    /// The step number that `which` resolves to.
    #[arg(skip)]
    step: Option<u64>,
    /// Which of the node's outputs [default: the first]
    #[arg(long, value_name = "N")]
    slot: Option<u32>,
    /// The rank that recorded it [default: the first]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Read the checkpoint, even if a tensor of that name was recorded
    #[arg(long, conflicts_with = "slot")]
    checkpoint: bool,
    /// Read the timeline as it stood when attempt N ended
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    #[command(flatten)]
    view: ViewArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(mut args: Args) -> Result<Outcome> {
    let run = Run::open_readonly(&args.run)?;
    let timeline = choice::timeline(&run, args.attempt)?;
    args.step = match args.which {
        Some(Which::Step(step)) => Some(step),
        which => which.map(|which| timeline.load(which)).transpose()?.map(|checkpoint| checkpoint.step()),
    };
    let viewed = match &args.name {
        Some(name) => one(timeline, name, &args)?,
        None if args.view.slice.is_some() || args.view.histogram || args.view.compare => {
            bail!("--slice, --histogram and --compare need a tensor's name; without them the names are listed")
        }
        None => list(timeline, &args)?,
    };
    output::warnings(&run);
    if args.json { json::print(&viewed.json) } else { output::print(viewed.text) }?;
    Ok(Outcome::Fine)
}

impl Args {
    fn selects(&self, record: &TensorRecord) -> bool {
        self.slot.is_none_or(|slot| slot == record.slot) && self.rank.is_none_or(|rank| rank == record.rank)
    }

    /// The records of the chosen step, or else of the last step that has a matching record.
    fn records(&self, timeline: Timeline<'_>, wanted: impl Fn(&TensorRecord) -> bool) -> Result<Vec<TensorRecord>> {
        let mut found = Vec::<TensorRecord>::new();
        if !self.checkpoint {
            for record in timeline.recordings().tensors(self.step.map_or(0..=u64::MAX, |step| step..=step))? {
                let record = record?;
                if wanted(&record) {
                    if found.last().is_some_and(|last| last.step != record.step) {
                        found.clear();
                    }
                    found.push(record);
                }
            }
        }
        Ok(found)
    }

    /// The checkpoint of the chosen step, or else the newest.
    fn stored(&self, timeline: Timeline<'_>) -> Result<Option<Checkpoint>> {
        let found = timeline.checkpoints()?.into_iter().rfind(|it| self.step.is_none_or(|step| step == it.step));
        let rank = self.rank.unwrap_or(0);
        let found = found.filter(|it| self.slot.unwrap_or(0) == 0 && rank < it.world_size);
        Ok(found.map(|it| timeline.rank(rank).load(it.step)).transpose()?)
    }
}

fn one(timeline: Timeline<'_>, name: &str, args: &Args) -> Result<Answer> {
    let records = args.records(timeline, |record| record.name == name && args.selects(record))?;
    let record = records.iter().rev().min_by_key(|record| (record.rank, record.slot));
    let checkpoint = if record.is_none() { args.stored(timeline)? } else { None };
    if let Some(record) = record {
        let needs_values = args.view.slice.is_some() || args.view.histogram || args.view.compare;
        if needs_values && let Some(Checkpointed { tensor, previous }) = checkpointed(timeline, record)? {
            return view_stored(name, record.step, record.rank, &tensor, previous, &args.view);
        }
        let recordings = timeline.recordings();
        let previous = if args.view.compare { record_before(&recordings, record)? } else { None };
        return view(&recordings, record, previous.as_ref(), &args.view);
    }
    if let Some(checkpoint) = &checkpoint
        && let Ok(tensor) = checkpoint.tensor(name)
    {
        let before = timeline.checkpoints()?.into_iter().rfind(|it| args.view.compare && it.step < checkpoint.step());
        let before = before.map(|it| timeline.rank(checkpoint.rank()).load(it.step)).transpose()?;
        let previous = before.and_then(|it| Some((it.step(), it.tensor(name).ok()?.clone())));
        return view_stored(name, checkpoint.step(), checkpoint.rank(), tensor, previous, &args.view);
    }

    let records = args.records(timeline, |_| true)?;
    let places = records.iter().filter(|it| it.name == name).map(|it| format!("--slot {} --rank {}", it.slot, it.rank));
    let places: BTreeSet<_> = places.collect();
    if !places.is_empty() {
        bail!("{name} has no such slot or rank; choose from: {}", text::abridged(places));
    }
    let stored = checkpoint.iter().flat_map(Checkpoint::tensors).map(|(name, _)| name);
    let known: BTreeSet<_> = records.iter().map(|record| record.name.as_str()).chain(stored).collect();
    if known.is_empty() {
        return Err(no_step(timeline, args)?.into());
    }
    let name = args.step.map_or(name.into(), |step| format!("{name} at step {step}"));
    Err(Error::unknown("tensor", name, known).into())
}

fn no_step(timeline: Timeline<'_>, args: &Args) -> Result<Error> {
    let mut steps: BTreeSet<u64> = timeline.checkpoints()?.iter().map(|it| it.step).collect();
    if !args.checkpoint {
        steps.extend(timeline.recordings().steps()?);
    }
    let name = args.step.map_or("in this run".into(), |step| step.to_string());
    Ok(Error::unknown("recorded step", name, steps))
}

fn list(timeline: Timeline<'_>, args: &Args) -> Result<Answer> {
    let (records, checkpoint) = (args.records(timeline, |record| args.selects(record))?, args.stored(timeline)?);
    let (mut sections, mut tensors) = (Vec::new(), Vec::from_iter(records.iter().map(record_json)));
    if let Some(first) = records.first() {
        sections.push(format!("Recorded at step {}\n{}", first.step, record_table(&records)));
    }
    if let Some(checkpoint) = &checkpoint {
        let rows = checkpoint
            .tensors()
            .map(|(name, it)| [name.into(), format!("{} {:?}", it.dtype(), it.shape()), text::bytes(it.size())]);
        sections.push(format!(
            "Checkpoint of step {}\n{}",
            checkpoint.step(),
            Table::new(&["NAME", "TYPE", ">SIZE"], rows)
        ));
        tensors
            .extend(checkpoint.tensors().map(|(name, it)| stored_json(name, checkpoint.step(), checkpoint.rank(), it)));
    }
    if sections.is_empty() {
        let others = args.records(timeline, |_| true)?;
        let places: BTreeSet<_> = others.iter().map(|it| format!("--slot {} --rank {}", it.slot, it.rank)).collect();
        if places.is_empty() {
            return Err(no_step(timeline, args)?.into());
        }
        bail!("no tensor has that slot and rank; choose from: {}", text::abridged(places));
    }
    Ok(Answer { text: sections.join("\n\n"), json: json!({ "tensors": Json::Array(tensors) }) })
}
