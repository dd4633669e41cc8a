//! The thread that writes events out between commits.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};

use super::intake::History;
use crate::error::IoContext;
use crate::{Result, Warning};

/// Half the promised second, which leaves the rest for the syncs. Another rank's events wait twice.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Flusher {
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Flusher {
    pub fn start(history: &Arc<History>) -> Result<Self> {
        let (stop, stopped) = bounded(0);
        let own = history.clone();
        let thread = std::thread::Builder::new().name("lastgood-flush".into()).spawn(move || {
            let mut failing = false;
            while stopped.recv_timeout(FLUSH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // What fails stays waiting, and is tried again.
                let outcome = own.pass_relayed().and(own.flush());
                if let (false, Err(cause)) = (std::mem::replace(&mut failing, outcome.is_err()), outcome) {
                    own.warnings.push(Warning::NotFlushed { cause });
                }
            }
        });
        Ok(Flusher { stop, thread: thread.doing("start a thread for", history.store.db.root())? })
    }

    pub fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}
