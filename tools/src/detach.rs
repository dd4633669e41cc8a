//! Detaches the debugger from a live trainer, so that the trainer continues.

use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use lastgood::Run;
use lastgood::debugger::{Command, Debugger, Phase};

use crate::output;

/// How long to wait for the trainer's reply. One that is in a long step still finds the command afterwards.
const DETACH_PATIENCE: Duration = Duration::from_secs(2);

pub fn detach(run: &Path) {
    let (run, (done, outcome)) = (run.to_owned(), mpsc::channel());
    thread::spawn(move || {
        done.send(Run::open_readonly(&run).and_then(|run| {
            let mut debugger = run.live_debugger();
            let steered = |it: &Debugger| it.metadata().map(|it| !matches!(it.phase, Phase::Pending | Phase::Mismatch));
            match steered(&debugger)?.then(|| debugger.send(Command::Detach)) {
                Some(Err(error)) if steered(&debugger)? => Err(error),
                _ => Ok(()),
            }
        }))
        .is_ok()
    });
    if let Ok(Err(error)) = outcome.recv_timeout(DETACH_PATIENCE) {
        output::note("warning", format_args!("the trainer may still be waiting: {error}"));
    }
}
