//! How the ranks reach each other.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::format::codec::{self, Record, Stored};
use crate::{Error, Result};

/// How the processes of a job reach each other, such as through MPI or `torch.distributed`.
///
/// A run makes one call at a time, from any thread. Each call must fail once `timeout` has passed,
/// preferably with an [`Error::lost_rank`] that names the rank which did not answer.
pub trait Transport: Send + Sync {
    /// This process's rank, from 0.
    fn rank(&self) -> u32;

    /// The number of ranks.
    fn world_size(&self) -> u32;

    /// Sends `message` to rank 0. There it returns every rank's message in rank order, and elsewhere none.
    fn gather(&self, message: &[u8], timeout: Duration) -> Result<Vec<Vec<u8>>>;

    /// Returns rank 0's `message` on every rank. If one rank cannot be reached, the others should still get it.
    fn broadcast(&self, message: &[u8], timeout: Duration) -> Result<Vec<u8>>;

    /// Gives each rank its own of rank 0's `messages`, which are in rank order. The other ranks pass none.
    ///
    /// Unless it is implemented, all of them are broadcast, which does not scale to many ranks.
    fn scatter(&self, messages: Vec<Vec<u8>>, timeout: Duration) -> Result<Vec<u8>> {
        let all: Vec<Vec<u8>> = decode(&self.broadcast(&encode(&messages), timeout)?)?;
        all.into_iter().nth(self.rank() as usize).ok_or_else(garbled)
    }

    /// Another transport between the same ranks, which the run calls from a thread of its own for as long as it is open.
    ///
    /// It carries history, watchpoints and the mirror's work between commits. Without one, the ranks must share the run's
    /// folder, and pass their history through that.
    fn background(&self) -> Option<Arc<dyn Transport>> {
        None
    }
}

/// A transport, and how long a rank waits for the others.
#[derive(Clone)]
pub(crate) struct Ranks {
    pub transport: Arc<dyn Transport>,
    pub timeout: Duration,
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.transport.rank(), self.transport.world_size())
    }
}

pub(super) fn encode<T: Stored>(message: &T) -> Vec<u8> {
    codec::encode(message).to_vec()
}

pub(super) fn decode<T: Stored>(message: &[u8]) -> Result<T> {
    Record::<T>::new(codec::aligned(message)).map(|record| record.owned()).ok_or_else(garbled)
}

/// Fails unless a gather has brought a message from each rank.
pub(super) fn check_gathered(messages: &[Vec<u8>], size: u32) -> Result<()> {
    match messages.len() {
        count if count == size as usize => Ok(()),
        count => Err(Error::Invalid(format!("the transport gathered {count} messages from {size} ranks"))),
    }
}

fn garbled() -> Error {
    Error::Invalid("a message between the ranks makes no sense; every rank needs the same version of lastgood".into())
}
