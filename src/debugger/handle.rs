//! [`Debugger`]: the same commands on a live trainer and on recorded history.

use std::collections::BTreeMap;

use super::replay::stepper::Stepper;
use super::{Command, Hit, Metadata, Phase, Recordings, TensorId, TensorRecord, Watchpoint};
use crate::debugger::live::remote;
use crate::memory::Counters;
use crate::{Error, Result};

/// Steers a live trainer, or steps through a run's history without changing it.
pub struct Debugger {
    recordings: Recordings,
    /// `None` for a live trainer, which keeps this state itself.
    replay: Option<Box<Stepper>>,
}

impl Debugger {
    pub(crate) fn live(recordings: Recordings) -> Self {
        Debugger { recordings, replay: None }
    }

    pub(crate) fn replay(recordings: Recordings, counters: Counters) -> Result<Self> {
        Ok(Debugger { replay: Some(Box::new(Stepper::new(recordings.clone(), counters)?)), recordings })
    }

    /// Gives a command, and returns the id of the watchpoint that it set, if any.
    ///
    /// A replay has carried it out on return. A live trainer has taken it: see [`Debugger::wait`].
    pub fn send(&mut self, command: Command) -> Result<Option<u64>> {
        match &mut self.replay {
            Some(replay) => replay.obey(&command),
            None => remote::send(&self.recordings, command),
        }
    }

    /// Where it stands now.
    pub fn metadata(&self) -> Result<Metadata> {
        if let Some(replay) = &self.replay {
            return Ok(replay.metadata.clone());
        }
        let mut metadata = remote::metadata(&self.recordings)?;
        // A trainer announces its changes of state, not each step that it runs.
        if metadata.phase == Phase::Running {
            metadata.step = self.recordings.reached(0)?.unwrap_or(metadata.step);
        }
        Ok(metadata)
    }

    /// Waits until the trainer has stopped running, or is gone.
    pub fn wait(&self) -> Result<Metadata> {
        if self.replay.is_some() { self.metadata() } else { remote::wait(&self.recordings) }
    }

    /// The hits of the current step, in execution order and then by watchpoint.
    pub fn hits(&self) -> Result<Vec<Hit>> {
        let step = self.metadata()?.step;
        self.replay.as_ref().map_or_else(|| self.recordings.hits(step..=step), |replay| Ok(replay.hits.clone()))
    }

    /// The watchpoints, by id. Those set on a replay are its own, and are not stored.
    pub fn watchpoints(&self) -> Result<BTreeMap<u64, Watchpoint>> {
        self.replay.as_ref().map_or_else(|| self.recordings.watchpoints(), |replay| Ok(replay.watchpoints.set.clone()))
    }

    /// A tensor at the current step. It must be waiting.
    pub fn view<'a>(&self, tensor: impl Into<TensorId<'a>>) -> Result<TensorRecord> {
        let (tensor, step) = (tensor.into(), self.waiting_at()?);
        let records = self.recordings.at(step)?;
        records.iter().rfind(|record| TensorId::from(*record) == tensor).cloned().ok_or_else(|| {
            let name = format!("{} at step {step}", tensor.name);
            Error::unknown("tensor", name, records.iter().map(|record| &record.name))
        })
    }

    /// As [`Debugger::view`], at the last step before the current one that recorded the tensor.
    pub fn view_previous<'a>(&self, tensor: impl Into<TensorId<'a>>) -> Result<TensorRecord> {
        let (tensor, step) = (tensor.into(), self.waiting_at()?);
        let found = step.checked_sub(1).map(|before| self.recordings.latest(tensor, before)).transpose()?;
        found.flatten().ok_or_else(|| {
            Error::Invalid(format!("{} was not recorded before step {step}; run a step first", tensor.name))
        })
    }

    fn waiting_at(&self) -> Result<u64> {
        match self.metadata()? {
            Metadata { phase: Phase::Waiting, step, .. } => Ok(step),
            Metadata { phase, .. } => {
                Err(Error::Invalid(format!("the state is {phase}, and viewing needs it to be waiting; pause first")))
            }
        }
    }

    /// The history that it works on, which also has the values of what it views.
    pub fn recordings(&self) -> &Recordings {
        &self.recordings
    }
}
