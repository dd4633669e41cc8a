//! A run at a glance, from the end of its journal.

use std::path::Path;
use std::time::SystemTime;

use crate::format::time_from_ms;
use crate::store::{RunDir, WriterLock, journal};
use crate::{Result, migrations};

/// Whether a run is being written, and how its last trainer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// A process holds the writer's lock.
    #[non_exhaustive]
    Live {
        /// Its id; 0 if it is in another pid namespace.
        pid: u32,
    },
    /// Its last trainer closed it.
    Finished,
    /// Its last trainer was killed, or failed.
    Crashed,
}

/// What a listing shows of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Live, finished or crashed.
    pub status: Status,
    /// The highest step of the timeline, logged or committed.
    pub step: u64,
    /// The step of the newest checkpoint.
    pub checkpoint: Option<u64>,
    /// The number of the last attempt.
    pub attempt: u32,
    /// When the journal was last written.
    pub updated: SystemTime,
}

impl Summary {
    /// Reads a run's summary without opening the run, in the same short time whatever its size.
    pub fn read(path: impl AsRef<Path>) -> Result<Summary> {
        let dir = RunDir::new(path.as_ref())?;
        let id = migrations::run_id(&dir)?;
        // Asked before and after, so that a writer that comes or goes meanwhile is no crash.
        let holder = WriterLock::holder(&dir);
        let stored = journal::summary(&dir, id)?;
        let status = match holder.or_else(|| WriterLock::holder(&dir)) {
            Some(pid) => Status::Live { pid },
            // A run with no attempt lost its creator before the first entry.
            None if stored.unfinished || stored.attempt == 0 => Status::Crashed,
            None => Status::Finished,
        };
        Ok(Summary {
            status,
            step: stored.step,
            checkpoint: stored.checkpoint,
            attempt: stored.attempt,
            updated: time_from_ms(stored.updated_ms),
        })
    }
}
