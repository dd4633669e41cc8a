//! The threads that work between commits. One writes events out, and the other does the upkeep, which may take long.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, never, select};

use super::intake::History;
use crate::error::IoContext;
use crate::{Result, Warning};

/// Half the promised second, which leaves the rest for the syncs. Another rank's events first wait to be sent.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Flusher {
    stop: Sender<()>,
    threads: Vec<JoinHandle<()>>,
}

impl Flusher {
    pub fn start(history: &Arc<History>) -> Result<Self> {
        let (stop, stopped) = bounded(0);
        let start = |name: &str, due: Receiver<()>, mut work: Box<dyn FnMut(&History) + Send>| {
            let (own, stopped) = (history.clone(), stopped.clone());
            let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
                while select!(recv(stopped) -> _ => false, recv(due) -> _ => true, default(FLUSH_INTERVAL) => true) {
                    work(&own);
                }
            });
            thread.doing("start a thread for", history.store.db.root())
        };
        let mut failing = false;
        let flush = move |history: &History| {
            // What fails stays waiting, and is tried again.
            let outcome = history.pass_relayed().and(history.flush());
            if let (false, Err(cause)) = (std::mem::replace(&mut failing, outcome.is_err()), outcome) {
                history.warnings.push(Warning::NotFlushed { cause });
            }
        };
        let mut threads = vec![start("lastgood-flush", history.due.1.clone(), Box::new(flush))?];
        if history.store.db.is_writer() {
            threads.push(start("lastgood-upkeep", never(), Box::new(keep_up))?);
        }
        Ok(Flusher { stop, threads })
    }

    pub fn stop(self) {
        drop(self.stop);
        self.threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

fn keep_up(history: &History) {
    history.store.db.move_to_sled();
    if history.has_trained() {
        // A failure loses nothing, and the flusher tells of a failing disk.
        let _ = history.merge(false);
    }
}
