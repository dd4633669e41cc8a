//! What the page may do to a run and its trainer. No trainer stays paused once the server has ended.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use lastgood::debugger::Command;
use lastgood::{Error, Run};
use parking_lot::{Mutex, RwLock};

use super::failure::refusal;
use super::target::Target;
use crate::detach::detach;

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
}

impl Steering {
    pub fn new(allowed: bool) -> Self {
        LEAVING.store(false, SeqCst);
        Steering { allowed, held: Mutex::default(), sending: RwLock::default() }
    }

    /// Returns once the trainer has taken the command.
    pub fn send_live(&self, target: &Target, command: Command) -> Result<()> {
        self.check_allowed("steer a live trainer")?;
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

    /// Dismisses hits, or deletes stored watchpoints, whether or not a trainer is there.
    pub fn amend(&self, target: &Target, command: Command) -> Result<()> {
        self.check_allowed("change a run")?;
        Ok(Run::amend(&target.identity.path, command)?)
    }

    fn check_allowed(&self, purpose: &str) -> Result<()> {
        let reason = format!("to {purpose}, start `lastgood ui` with --allow-control");
        if self.allowed { Ok(()) } else { Err(refusal(StatusCode::FORBIDDEN, reason)) }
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
