//! A run at a glance, from the end of its journal.

use std::path::Path;
use std::time::SystemTime;

use crate::format::{records, time_from_ms};
use crate::mirror::{Address, Bucket};
use crate::store::{RunDir, WriterLock, journal};
use crate::{Error, Result, migrations};

/// Whether a run is being written, and how its last trainer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// A process holds the writer's lock, or has written the run's bucket within the last minute.
    #[non_exhaustive]
    Live {
        /// Its id; 0 if it is in another pid namespace, or is known only from a bucket.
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
    /// A random number that tells this run, and its copies, from any other.
    pub id: u64,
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
        let (id, stored, holder) =
            Address::parse(path.as_ref())?.map_or_else(|| of_folder(path.as_ref()), of_bucket)?;
        let status = match holder {
            Some(pid) => Status::Live { pid },
            // A run with no attempt lost its creator before the first entry.
            None if stored.unfinished || stored.attempt == 0 => Status::Crashed,
            None => Status::Finished,
        };
        Ok(Summary {
            id,
            status,
            step: stored.step,
            checkpoint: stored.checkpoint,
            attempt: stored.attempt,
            updated: time_from_ms(stored.updated_ms),
        })
    }
}

/// The run's id, its summary, and the pid of a live writer.
type Found = (u64, records::Summary, Option<u32>);

fn of_folder(path: &Path) -> Result<Found> {
    let dir = RunDir::new(path)?;
    let id = migrations::run_id(&dir)?;
    // Asked before and after, so that a writer that comes or goes meanwhile is no crash.
    let holder = WriterLock::holder(&dir);
    Ok((id, journal::summary(&dir, id)?, holder.or_else(|| WriterLock::holder(&dir))))
}

fn of_bucket(address: Address) -> Result<Found> {
    let bucket = Bucket::at(address);
    let found = bucket
        .newest()?
        .and_then(|(_, head)| Some((head.run, head.image.as_ref()?.journal.summary, head.alive_since().map(|_| 0))));
    found.ok_or_else(|| Error::NotFound { path: bucket.url().into() })
}
