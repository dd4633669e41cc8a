//! Formats a replay's report as text.

use std::collections::BTreeSet;

use anyhow::Result;
use lastgood::debugger::{FoldedHit, TensorRecord};

use super::report::Report;
use crate::output::replay::found;
use crate::output::table::Table;
use crate::output::{debugger, text};

impl Report<'_> {
    pub fn to_text(&self) -> Result<String> {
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
        let hits = &self.replay.hits;
        let (evidence, lacking): (Vec<_>, Vec<_>) = hits.iter().partition(|hit| hit.first.is_evidence());
        if self.args.all && !hits.is_empty() {
            paragraphs.push(self.table(hits.iter()).to_string());
        } else if evidence.len() > 1 {
            paragraphs.push(self.table(evidence.into_iter()).abridged().to_string());
        }
        if !self.args.all && !lacking.is_empty() {
            let causes =
                text::abridged(BTreeSet::from_iter(lacking.iter().map(|hit| hit.first.error_code.to_string())));
            let tests = text::count(lacking.len(), "test");
            paragraphs.push(format!("{tests} could not be evaluated at every step ({causes}); --all says which."));
        }
        paragraphs.push(lines(self.advice()));
        paragraphs.extend(self.rerun_command().map(|command| {
            lines([
                "To find the operator and the line, recompute that step with your own command:".into(),
                format!("  {command}"),
            ])
        }));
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
            format!("  {}", Self::course(hit)),
        ];
        // A loss is computed outside the modules, and a step's scalars are listed after its tensors.
        let beside = |it: &&FoldedHit| it.scalar && (it.first.step, it.first.rank) == (hit.first.step, hit.first.rank);
        if hit.first.name.starts_with(TensorRecord::GRADIENTS)
            && let Some(scalar) = self.replay.hits.iter().find(beside)
        {
            let name = &scalar.first.name;
            facts.push(format!(
                "  No output was hit before it, but the scalar {name} is too: look at how the loss is computed."
            ));
        }
        let batches = self.batches(hit)?;
        if !batches.is_empty() {
            facts.push(format!("  Batch: {}", text::abridged(batches)));
        }
        Ok(lines(facts))
    }

    /// Describes whether the problem lasted after its first hit.
    fn course(hit: &FoldedHit) -> String {
        let extent = format!("hit at {}, last at step {}", text::count(hit.step_count as usize, "step"), hit.last_step);
        match () {
            () if hit.lasting => format!("It lasts to the end: {extent}."),
            () if hit.stats.is_finite() => format!("It was {extent}."),
            () if hit.mask => format!("It was infinite from the start, as a mask is: {extent}."),
            () => format!("It passed: {extent}."),
        }
    }

    fn table<'a>(&self, hits: impl Iterator<Item = &'a FoldedHit>) -> Table {
        let rows = hits.map(|hit| {
            let first = &hit.first;
            [
                first.step.to_string(),
                hit.last_step.to_string(),
                hit.step_count.to_string(),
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
        let live = self.replay.hits.iter().all(|hit| hit.first.step != bad || !hit.first.is_evidence());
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
