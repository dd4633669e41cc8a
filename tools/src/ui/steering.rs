//! The debuggers that the page drives. No trainer stays paused once the server has ended.

use std::collections::HashSet;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use lastgood::debugger::{Command, Debugger, Phase};
use lastgood::{Error, Run};
use lru::LruCache;
use parking_lot::{Mutex, RwLock};

use super::failure::refusal;
use super::target::{Identity, Stamp, Target};
use crate::detach::detach;

const REPLAYS: NonZero<usize> = NonZero::new(8).unwrap();
/// How long a command under way may take to notice that the server is ending.
const PATIENCE: Duration = Duration::from_secs(2);

static LEAVING: AtomicBool = AtomicBool::new(false);

pub fn is_leaving() -> bool {
    LEAVING.load(SeqCst)
}

pub struct Steering {
    pub allowed: bool,
    /// The runs whose trainers wait, or will, because of this server.
    held: Mutex<HashSet<PathBuf>>,
    /// Shared by the commands on their way to a trainer.
    sending: RwLock<()>,
    replays: Mutex<LruCache<(Identity, Option<u32>), Slot>>,
}

type Slot = Arc<Mutex<Option<Replaying>>>;

struct Replaying {
    debugger: Debugger,
    /// It knows only the steps that the run had then.
    stamp: Stamp,
    /// A debugger works only while its run is open.
    _run: Arc<Run>,
}

impl Steering {
    pub fn new(allowed: bool) -> Self {
        LEAVING.store(false, SeqCst);
        Steering {
            allowed,
            held: Mutex::default(),
            sending: RwLock::default(),
            replays: Mutex::new(LruCache::new(REPLAYS)),
        }
    }

    /// Returns once the trainer has taken the command.
    pub fn send_live(&self, target: &Target, command: Command) -> Result<()> {
        if !self.allowed {
            return Err(refusal(
                StatusCode::FORBIDDEN,
                "to steer a live trainer, start `lastgood ui` with --allow-control",
            ));
        }
        let (_sending, path) = (self.sending.read(), &target.identity.path);
        ensure!(!is_leaving(), "the server is ending");
        let mut debugger = target.run()?.live_debugger();
        let holds = matches!(command, Command::Pause | Command::Run(_) | Command::RunTo(_));
        let releases = matches!(command, Command::Detach | Command::Terminate);
        let outcome = debugger.send(command);
        // A command that was not refused may still be taken, even if its answer was not seen.
        if holds && !matches!(outcome, Err(Error::Invalid(_) | Error::NoTrainer { .. })) {
            self.held.lock().insert(path.clone());
        } else if releases && outcome.is_ok() {
            self.held.lock().remove(path);
        }
        Ok(outcome.map(drop)?)
    }

    /// Gives the run's replay a command, if there is one, and then looks at it.
    pub fn replay<T>(
        &self,
        target: &Target,
        command: Option<Command>,
        look: impl FnOnce(&Debugger) -> Result<T>,
    ) -> Result<T> {
        let slot = self.replays.lock().get_or_insert((target.identity.clone(), target.attempt), Slot::default).clone();
        let mut slot = slot.lock();
        let replay = match &mut *slot {
            Some(replay) => replay,
            empty => empty.insert(Replaying::new(target)?),
        };
        if let Some(command) = command {
            replay.renew(target, &command)?;
            replay.debugger.send(command)?;
        }
        look(&replay.debugger)
    }

    /// Detaches from every trainer, and takes no more commands.
    pub fn leave(&self) {
        LEAVING.store(true, SeqCst);
        // A pause that came after the detach would strand the trainer.
        let _alone = self.sending.try_write_for(PATIENCE);
        let held = std::mem::take(&mut *self.held.lock());
        std::thread::scope(|scope| held.iter().for_each(|run| drop(scope.spawn(|| detach(run)))));
    }
}

impl Replaying {
    fn new(target: &Target) -> Result<Self> {
        Ok(Replaying { debugger: target.timeline()?.debugger()?, stamp: target.stamp, _run: target.run()?.clone() })
    }

    /// Where it loses no place by that, it catches up with a run that has grown, or starts again after its end.
    fn renew(&mut self, target: &Target, command: &Command) -> Result<()> {
        let at = self.debugger.metadata()?;
        let starts = match command {
            Command::Run(_) | Command::RunTo(_) => {
                at.step == 0 && at.node.is_none() && self.debugger.hits()?.is_empty()
            }
            other => matches!(other, Command::Reset(_)),
        };
        if starts && (self.stamp != target.stamp || at.phase == Phase::Pending) {
            let mut new = Replaying::new(target)?;
            let watchpoints = self.debugger.watchpoints()?;
            if watchpoints != new.debugger.watchpoints()? {
                new.debugger.send(Command::Unwatch(None))?;
                for watchpoint in watchpoints.into_values() {
                    new.debugger.send(Command::Watch(watchpoint))?;
                }
            }
            *self = new;
        }
        Ok(())
    }
}
