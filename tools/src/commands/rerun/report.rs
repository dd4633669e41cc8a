//! What a rerun has shown.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use lastgood::Run;

use super::Args;
use crate::output::json::{self, Json, json};
use crate::output::text;

pub struct Report {
    pub run: PathBuf,
    pub step: u64,
    from: Option<u64>,
    has_checkpoint: bool,
    compared: Comparison,
    /// What each rank has said.
    answers: Vec<Json>,
}

#[derive(Default)]
struct Comparison {
    count: usize,
    first: Option<Difference>,
    /// Whether a value that was not finite now is.
    fault_is_gone: bool,
}

struct Difference {
    step: u64,
    name: String,
    rank: u32,
    before: f64,
    now: f64,
}

/// Whether the original logged anything at that step.
pub fn is_logged(run: &Run, step: u64) -> Result<bool> {
    for name in run.timeline().scalar_names()? {
        if !run.timeline().scalars_in(&name, step..=step)?.steps.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn compare(original: &Run, new: &Run, steps: RangeInclusive<u64>) -> Result<Comparison> {
    let mut found = Comparison::default();
    for rank in original.timeline().scalar_ranks()? {
        let (old, new) = (original.timeline().rank(rank), new.timeline().rank(rank));
        let names = old.scalar_names()?;
        for name in new.scalar_names()?.into_iter().filter(|name| names.contains(name)) {
            let (old, new) = (old.scalars_in(&name, steps.clone())?, new.scalars_in(&name, steps.clone())?);
            for (&step, &before) in old.steps.iter().zip(&old.values).filter(|_| !old.gauge) {
                let Ok(now) = new.steps.binary_search(&step).map(|index| new.values[index]) else { continue };
                found.count += 1;
                found.fault_is_gone |= !before.is_finite() && now.is_finite();
                let is_same = before.to_bits() == now.to_bits() || (before.is_nan() && now.is_nan());
                if !is_same && found.first.as_ref().is_none_or(|first| step < first.step) {
                    found.first = Some(Difference { step, name: name.clone(), rank, before, now });
                }
            }
        }
    }
    Ok(found)
}

impl Report {
    pub fn new(original: &Run, run: PathBuf, (from, step): (Option<u64>, u64), answers: Vec<Json>) -> Result<Self> {
        let new = Run::open_readonly(&run)?;
        let compared = compare(original, &new, from.unwrap_or(0) + 1..=step)?;
        Ok(Report { has_checkpoint: new.steps()?.contains(&step), run, step, from, compared, answers })
    }

    pub fn weights_were_bad(&self) -> bool {
        self.first_bad_op().is_some_and(|op| op["phase"] == "weights")
    }

    /// A rank that only received a bad value is behind the one that made it.
    fn first_bad_op(&self) -> Option<&Json> {
        let found = self.answers.iter().map(|answer| &answer["first_bad_op"]).filter(|op| !op.is_null());
        found.min_by_key(|op| {
            ["weights", "data", "forward", "backward"]
                .iter()
                .position(|phase| op["phase"] == *phase)
                .unwrap_or(usize::MAX)
        })
    }

    fn all(&self, key: &str) -> bool {
        self.answers.iter().all(|answer| answer[key] == true)
    }

    pub fn to_json(&self) -> Json {
        let Comparison { count, first, fault_is_gone } = &self.compared;
        let difference = first.as_ref().map(|it| {
            json!({ "step": it.step, "name": it.name, "rank": it.rank, "before": json::float(it.before), "now": json::float(it.now) })
        });
        json!({
            "run": self.run.to_string_lossy(), "step": self.step, "from_step": self.from,
            "has_checkpoint": self.has_checkpoint,
            "resumable": self.has_checkpoint && self.all("resumable"), "repeated": (*count > 0).then_some(first.is_none()),
            "compared": count, "difference": difference, "fault_is_gone": fault_is_gone,
            "all_values": self.all("all_values"), "eager": self.all("eager"), "watched": !self.all("unwatched"),
            "first_bad_op": self.first_bad_op(),
        })
    }

    pub fn to_text(&self, args: &Args) -> String {
        let (step, run) = (self.step, text::quote_path(&self.run));
        let start = self.from.map_or("the start".into(), |from| format!("the checkpoint of step {from}"));
        let mut lines = vec![format!("Recomputed step {step} from {start}, in {run}.")];
        lines.push(match (&self.compared.first, self.compared.count) {
            (None, 0) => "  The original has no logged value to compare these steps with.".into(),
            (None, count) => {
                format!("  It repeated the original: {}, bit for bit.", text::count(count, "logged value"))
            }
            (Some(it), _) => format!(
                "  It did not repeat the original: {} at step {} was {:?} and is now {:?}.",
                it.name, it.step, it.before, it.now
            ),
        });
        let notes = [
            (
                self.compared.fault_is_gone,
                "The NaN or infinity did not come back. That points at the hardware, or at nondeterminism.",
            ),
            (!self.has_checkpoint, "The step did not end, so it has no checkpoint."),
            (self.has_checkpoint && self.all("resumable"), "Its checkpoint can be resumed exactly."),
            (
                self.has_checkpoint && !self.all("resumable"),
                "Its checkpoint was taken as the next step began, so a resume from it may not be exact; with run.loop it is.",
            ),
            (!self.all("all_values"), "Some tensors have only their statistics; raise --budget for their values."),
            (self.all("eager"), "The compiled model ran this step eagerly, which can round differently."),
            (
                self.all("unwatched"),
                "A JAX step cannot be watched or traced, so only what the script passes to run.record is there. To find the operator behind a NaN, rerun with JAX_DEBUG_NANS=1.",
            ),
        ];
        lines.extend(notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| format!("  {note}")));
        match self.first_bad_op() {
            Some(op) => lines.extend([String::new()].into_iter().chain(describe(op, step))),
            None if args.trace && !self.all("unwatched") => lines.extend(
                ["", "No operator made a NaN or an infinity that reached the loss, a gradient or a weight."]
                    .map(String::from),
            ),
            None => {}
        }
        lines.extend([String::new(), format!("Its tensors: lastgood tensor {run} --step {step}")]);
        lines.into_iter().map(text::escape).collect::<Vec<_>>().join("\n")
    }
}

fn describe(op: &Json, step: u64) -> Vec<String> {
    let plain = |value: &Json| value.as_str().map_or_else(|| value.to_string(), String::from);
    let (name, phase) = (plain(&op["op"]), plain(&op["phase"]));
    let mut lines = vec![match phase.as_str() {
        "weights" => format!("The weights were bad before step {step}, where {name} read them; rerun an earlier step."),
        "data" => format!("The data was bad already, and {name} read it first."),
        "received" => format!("A bad value came from another rank, through {name}."),
        "update" => format!("First bad operator: {name}, in the optimizer's update"),
        _ => format!("First bad operator: {name}, in the {phase} pass"),
    }];
    let has = |key: &str| Some(&op[key]).filter(|value| !value.is_null());
    lines.extend(has("rank").filter(|rank| **rank != 0).map(|rank| format!("  Rank: {rank}")));
    lines.push(format!("  Module: {}", has("module").map_or("none; it is outside the model".into(), plain)));
    lines.extend(has("file").map(|file| format!("  {}:{}: {}", plain(file), op["line"], plain(&op["code"]))));
    for (number, input) in op["inputs"].as_array().into_iter().flatten().enumerate() {
        let [dtype, shape, min, max, zeros, bad] =
            ["dtype", "shape", "min", "max", "zero", "non_finite"].map(|key| plain(&input[key]));
        let finite =
            if input["min"].is_null() { String::new() } else { format!("from {min} to {max}, {zeros} zero, ") };
        lines.push(format!("  Input {number}: {dtype} {shape}, {finite}{bad} not finite"));
    }
    let listed = |values: &Json| text::abridged(values.as_array().into_iter().flatten());
    lines.extend(has("rows").map(|rows| format!("  Rows of the batch: {}", listed(rows))));
    lines.extend(has("samples").map(|samples| format!("  Samples: {}", listed(samples))));
    lines
}
