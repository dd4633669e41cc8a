//! Steps through recorded history as if a trainer were running it, and changes nothing in the run.

use std::collections::BTreeSet;

use super::Rejudge;
use crate::catalog::StreamKind;
use crate::debugger::commands::check_leaf;
use crate::debugger::watch::watchpoint::Watchpoints;
use crate::debugger::{Command, Hit, Metadata, Phase, Recordings};
use crate::memory::Counters;
use crate::wait::check_interrupt;
use crate::{Error, Result};

pub(crate) struct Stepper {
    pub metadata: Metadata,
    pub watchpoints: Watchpoints,
    /// The hits of the current step.
    pub hits: Vec<Hit>,
    rejudge: Rejudge,
    steps: Vec<u64>,
    nodes: BTreeSet<String>,
    /// How many of the step's records have run, if not all of them.
    within: Option<usize>,
}

impl Stepper {
    pub fn new(recordings: Recordings, counters: Counters) -> Result<Self> {
        let (mut steps, mut nodes) = (BTreeSet::new(), BTreeSet::new());
        for record in recordings.tensors(0..=u64::MAX)? {
            let record = record?;
            steps.insert(record.step);
            nodes.insert(record.name);
        }
        let backend = recordings.devices()?.into_values().next().map(|device| device.backend).unwrap_or_default();
        Ok(Stepper {
            metadata: Metadata { phase: Phase::Waiting, backend, ..Metadata::default() },
            watchpoints: Watchpoints::read(&recordings.stream(StreamKind::Watchpoint))?,
            hits: Vec::new(),
            rejudge: Rejudge::new(recordings, counters)?,
            steps: steps.into_iter().collect(),
            nodes,
            within: Some(0),
        })
    }

    pub fn obey(&mut self, command: &Command) -> Result<Option<u64>> {
        command.check(&self.metadata)?;
        match command {
            Command::Run(steps) => self.run(*steps, None)?,
            Command::RunTo(node) => {
                check_leaf(node, self.nodes.iter().map(String::as_str))?;
                self.run(-1, Some(node))?;
            }
            Command::Terminate => self.metadata.phase = Phase::Pending,
            Command::Pause | Command::Detach => {}
            Command::Dismiss(_) => return Err(Error::Invalid("a replay stores no hits, so it dismisses none".into())),
            Command::Recheck => _ = self.judge(None, self.within)?,
            Command::Reset(step) => {
                let last = self.steps.last().copied().unwrap_or(0);
                if *step > last {
                    return Err(Error::Invalid(format!("cannot reset to step {step}; choose from 0 to {last}")));
                }
                (self.metadata.step, self.metadata.node, self.metadata.recheck) = (*step, None, true);
                (self.hits, self.within) = (Vec::new(), (*step == 0).then_some(0));
            }
            Command::Watch(_) | Command::Update(..) | Command::Unwatch(_) => {
                let mut set = None;
                for (id, watchpoint) in command.changes(&self.watchpoints)? {
                    set = watchpoint.is_some().then_some(id);
                    self.watchpoints.apply(id, watchpoint);
                }
                self.metadata.recheck = true;
                return Ok(set);
            }
        }
        Ok(None)
    }

    fn run(&mut self, mut left: i64, node: Option<&str>) -> Result<()> {
        while left != 0 {
            check_interrupt()?;
            if self.within.is_none() {
                let Some(&next) = self.steps.get(self.steps.partition_point(|&step| step <= self.metadata.step)) else {
                    break;
                };
                (self.metadata.step, self.hits, self.within) = (next, Vec::new(), Some(0));
            }
            let known = self.hits.len();
            let reached = self.judge(node, None)?;
            self.metadata.node = node.filter(|_| reached).map(String::from);
            // Step 0 is checked on the way, and is not one of the steps that were asked for.
            left -= i64::from(self.metadata.step != 0);
            if self.hits.len() > known || reached {
                break;
            }
        }
        Ok(())
    }

    /// Judges the current step up to the next record of `node`, or `until`, or its end. Returns whether it reached `node`.
    fn judge(&mut self, node: Option<&str>, until: Option<usize>) -> Result<bool> {
        let step = self.metadata.step;
        let records = self.rejudge.recordings.tensors(step..=step)?.collect::<Result<Vec<_>>>()?;
        let done = self.within.unwrap_or(0);
        let reached = records
            .iter()
            .skip(done)
            .position(|record| Some(record.name.as_str()) == node)
            .map(|index| done + index + 1);
        // At step 0 nothing has to run first, so a recheck there sees all of it.
        let end = reached.or(until.filter(|&until| until > 0)).unwrap_or(records.len()).min(records.len());
        self.hits = self.rejudge.step(&self.watchpoints, &records[..end])?;
        (self.within, self.metadata.recheck) = ((end < records.len()).then_some(end), false);
        Ok(reached.is_some())
    }
}
