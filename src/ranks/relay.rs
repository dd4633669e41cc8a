//! Carries the history of the other ranks to rank 0, in numbered batches that are sent until it has taken them.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::group::Failure;
use super::link::Pulse;
use super::topics::{Answers, Reports};
use super::transport::{decode, encode};
use crate::history::{Addition, History, Relay};
use crate::{Error, Result};

/// The number of the first of some batches, and each one's encoded additions.
type Batches = (u64, Vec<Vec<u8>>);

/// How many batches rank 0 has taken, and why it cannot take the next.
type Receipt = (u64, Option<Failure>);

/// A follower's end.
pub(crate) struct Outbox {
    pulse: Arc<Pulse>,
    waiting: Mutex<Vec<Addition>>,
    sending: Mutex<Sending>,
}

#[derive(Default)]
struct Sending {
    taken: u64,
    batches: VecDeque<Vec<u8>>,
    refusal: Option<Error>,
}

impl Outbox {
    pub fn new(pulse: Arc<Pulse>) -> Self {
        Outbox { pulse, waiting: Mutex::default(), sending: Mutex::default() }
    }

    /// Makes a batch of what is waiting.
    fn with_batches<T>(&self, look: impl FnOnce(&Sending) -> T) -> T {
        let sending = &mut *self.sending.lock();
        let waiting = std::mem::take(&mut *self.waiting.lock());
        sending.batches.extend((!waiting.is_empty()).then(|| encode(&waiting)));
        look(sending)
    }
}

impl Relay for Outbox {
    fn push(&self, addition: Addition) {
        self.waiting.lock().push(addition);
    }

    fn pass(&self, _: &History) -> Result<()> {
        let made = self.with_batches(|sending| sending.taken + sending.batches.len() as u64);
        self.pulse.wait(|| {
            let sending = self.sending.lock();
            if sending.taken >= made { Some(Ok(())) } else { sending.refusal.clone().map(Err) }
        })
    }
}

impl Reports for Outbox {
    type Report = Batches;
    type Answer = Receipt;

    fn report(&self) -> Result<Batches> {
        Ok(self.with_batches(|sending| (sending.taken, sending.batches.iter().cloned().collect())))
    }

    fn hear(&self, (taken, refusal): Receipt) {
        let sending = &mut *self.sending.lock();
        while sending.taken < taken && sending.batches.pop_front().is_some() {
            sending.taken += 1;
        }
        sending.refusal = refusal.map(|failure| failure.error());
    }
}

/// Rank 0's end.
pub(crate) struct Inlet {
    history: Arc<History>,
    received: Mutex<HashMap<u32, (Received, Option<Failure>)>>,
}

impl Inlet {
    pub fn new(history: Arc<History>) -> Self {
        Inlet { history, received: Mutex::default() }
    }
}

impl Answers for Inlet {
    type Report = Batches;
    type Answer = Receipt;

    fn take(&self, rank: u32, (first, batches): &mut Batches) -> Result<()> {
        let mut all = self.received.lock();
        let (received, refusal) = all.entry(rank).or_default();
        let mut new = std::mem::take(batches).into_iter().skip(received.batches.saturating_sub(*first) as usize);
        let outcome = new.try_for_each(|batch| received.take(decode(&batch)?, |it| self.history.add(rank, it)));
        *refusal = outcome.as_ref().err().map(|error| Failure::new(0, error));
        outcome
    }

    fn answer(&self, rank: u32, _: Batches) -> Receipt {
        self.received.lock().get(&rank).map_or((0, None), |(received, refusal)| (received.batches, refusal.clone()))
    }
}

/// How many of a rank's batches have been taken, and how many additions of the next.
#[derive(Default)]
pub(super) struct Received {
    pub batches: u64,
    additions: usize,
}

impl Received {
    /// Hands over what is new in the next batch. After a failure, the same batch must come again.
    pub fn take(&mut self, batch: Vec<Addition>, mut add: impl FnMut(Addition) -> Result<()>) -> Result<()> {
        for addition in batch.into_iter().skip(self.additions) {
            add(addition)?;
            self.additions += 1;
        }
        (self.batches, self.additions) = (self.batches + 1, 0);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rank 0 refuses history while its disk is full, and that must not lose the rest of a batch.
    #[test]
    fn what_rank_0_cannot_take_yet_stays_waiting() {
        let (mut received, mut taken) = (Received::default(), Vec::new());
        for room in [1, 3] {
            let batch = (1..=3).map(|step| Addition::Values { step, bytes: Vec::new() }).collect();
            let outcome = received.take(batch, |addition| match addition {
                Addition::Values { step, .. } if taken.len() < room => {
                    taken.push(step);
                    Ok(())
                }
                _ => Err(Error::DiskFull { path: "run".into() }),
            });
            assert_eq!((outcome.is_ok(), received.batches), (room == 3, u64::from(room == 3)));
        }
        assert_eq!(taken, [1, 2, 3]);
    }
}
