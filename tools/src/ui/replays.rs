//! The replays that the pages step through. Each page has its own.

use std::num::NonZero;
use std::sync::Arc;

use anyhow::Result;
use lastgood::Run;
use lastgood::debugger::{Command, Debugger, Phase, Watchpoint};
use lru::LruCache;
use parking_lot::Mutex;

use super::target::{Identity, Stamp, Target};

const KEPT: NonZero<usize> = NonZero::new(32).unwrap();

/// Whose replay is meant, and what its link says. So one that is not kept can be made again.
pub struct Seat {
    pub page: String,
    /// With `None`, it has the run's own.
    pub watchpoints: Option<Vec<Watchpoint>>,
    pub step: Option<u64>,
}

type Slot = Arc<Mutex<Option<Replaying>>>;

pub struct Replays(Mutex<LruCache<Question, Slot>>);

/// The run, the attempt and the page that asks.
type Question = (Identity, Option<u32>, String);

impl Default for Replays {
    fn default() -> Self {
        Replays(Mutex::new(LruCache::new(KEPT)))
    }
}

impl Replays {
    /// Works with a seat's replay. `command` is the one that it is about to be given.
    pub fn with<T>(
        &self,
        target: &Target,
        seat: &Seat,
        command: Option<&Command>,
        work: impl FnOnce(&mut Debugger) -> Result<T>,
    ) -> Result<T> {
        let key = (target.identity.clone(), target.attempt, seat.page.clone());
        let slot = self.0.lock().get_or_insert(key, Slot::default).clone();
        let mut slot = slot.lock();
        let replay = match &mut *slot {
            Some(replay) => replay,
            empty => empty.insert(Replaying::new(target, seat.watchpoints.as_deref(), seat.step)?),
        };
        command.map_or(Ok(()), |command| replay.renew(target, command))?;
        seat.watchpoints.as_deref().map_or(Ok(()), |wanted| replay.watch(wanted))?;
        work(&mut replay.debugger)
    }
}

struct Replaying {
    debugger: Debugger,
    /// It knows only the steps that the run had then.
    stamp: Stamp,
    /// A debugger works only while its run is open.
    _run: Arc<Run>,
}

impl Replaying {
    fn new(target: &Target, watchpoints: Option<&[Watchpoint]>, step: Option<u64>) -> Result<Self> {
        let debugger = target.timeline()?.debugger()?;
        let mut new = Replaying { debugger, stamp: target.stamp, _run: target.run()?.clone() };
        watchpoints.map_or(Ok(()), |wanted| new.watch(wanted))?;
        // A resume may have cut off the step that a link names.
        if step.is_some_and(|step| step > 0 && new.debugger.send(Command::Reset(step)).is_ok()) {
            new.debugger.send(Command::Recheck)?;
        }
        Ok(new)
    }

    fn watch(&mut self, wanted: &[Watchpoint]) -> Result<()> {
        if !self
            .debugger
            .watchpoints()?
            .values()
            .map(Watchpoint::to_string)
            .eq(wanted.iter().map(Watchpoint::to_string))
        {
            for command in [Command::Unwatch(None)].into_iter().chain(wanted.iter().cloned().map(Command::Watch)) {
                self.debugger.send(command)?;
            }
        }
        Ok(())
    }

    /// Between two steps, it catches up with a run that has grown. After a `Terminate`, it starts again.
    fn renew(&mut self, target: &Target, command: &Command) -> Result<()> {
        let at = self.debugger.metadata()?;
        let moves = matches!(command, Command::Run(_) | Command::RunTo(_)) && at.node.is_none();
        if (moves || matches!(command, Command::Reset(_))) && (self.stamp != target.stamp || at.phase == Phase::Pending)
        {
            let watchpoints = Vec::from_iter(self.debugger.watchpoints()?.into_values());
            *self = Replaying::new(target, Some(&watchpoints), Some(at.step))?;
        }
        Ok(())
    }
}
