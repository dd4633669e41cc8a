//! Makes sure that a live trainer continues, however the debugger exits.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use lastgood::debugger::{Command, Debugger, Phase};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::detach::detach;

const POLL: Duration = Duration::from_millis(10);

/// A connection to a live trainer. It detaches when it is dropped, and when a signal ends the process.
pub struct Attachment(Arc<Shared>);

struct Shared {
    run: PathBuf,
    /// Set while Ctrl-C means pause. The first Ctrl-C clears it, so a second one exits.
    interruptible: AtomicBool,
    leaving: AtomicBool,
}

impl Attachment {
    pub fn new(run: PathBuf) -> Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT]).context("cannot handle signals")?;
        let shared = Arc::new(Shared { run, interruptible: false.into(), leaving: false.into() });
        let attachment = Attachment(shared.clone());
        thread::spawn(move || {
            if let Some(signal) =
                signals.forever().find(|&it| it != SIGINT || !shared.interruptible.swap(false, SeqCst))
            {
                shared.leaving.store(true, SeqCst);
                // Gives a command that is being sent time to arrive before the detach.
                thread::sleep(10 * POLL);
                detach(&shared.run);
                std::process::exit(128 + signal);
            }
        });
        Ok(attachment)
    }

    /// Sends a command. After a run or a pause, it blocks until the trainer has paused or exited.
    pub fn send(&self, debugger: &mut Debugger, command: Command) -> Result<Option<u64>> {
        let runs = matches!(command, Command::Run(_) | Command::RunTo(_));
        let waits = runs || command == Command::Pause;
        self.0.interruptible.store(runs, SeqCst);
        let outcome = self.send_now(debugger, command).and_then(|id| {
            if waits {
                self.wait(debugger, runs)?;
            }
            Ok(id)
        });
        self.0.interruptible.store(false, SeqCst);
        outcome
    }

    fn send_now(&self, debugger: &mut Debugger, command: Command) -> Result<Option<u64>> {
        // The signal thread is about to detach and exit. A pause sent after that would leave the trainer stuck.
        while self.0.leaving.load(SeqCst) {
            thread::park();
        }
        Ok(debugger.send(command)?)
    }

    fn wait(&self, debugger: &mut Debugger, mut may_pause: bool) -> Result<()> {
        let busy = |debugger: &Debugger| -> Result<bool> {
            Ok(matches!(debugger.metadata()?.phase, Phase::Running | Phase::Sending | Phase::ReceiveGraph))
        };
        while busy(debugger)? {
            if may_pause && !self.0.interruptible.load(SeqCst) {
                may_pause = false;
                // The trainer refuses the pause if it has just stopped by itself.
                if let Err(error) = self.send_now(debugger, Command::Pause)
                    && busy(debugger)?
                {
                    return Err(error);
                }
            }
            thread::sleep(POLL);
        }
        Ok(())
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        detach(&self.0.run);
    }
}
