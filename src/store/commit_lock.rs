//! Puts commits and other long changes in call order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::ThreadId;

use super::database::Database;
use crate::threads::caller;
use crate::wait::Watched;
use crate::{Error, Result};

#[derive(Default)]
struct Queue {
    issued: u64,
    /// Each ticket, with the thread whose call it belongs to, unless that call has returned.
    waiting: VecDeque<(u64, Option<ThreadId>)>,
}

/// A first-come, first-served lock whose guard can move to another thread.
pub(crate) struct CommitLock {
    db: Arc<Database>,
    queue: Arc<Watched<Queue>>,
}

pub(crate) struct CommitGuard {
    queue: Arc<Watched<Queue>>,
    ticket: u64,
}

impl CommitLock {
    pub(super) fn new(db: Arc<Database>) -> Self {
        CommitLock { db, queue: Arc::default() }
    }

    /// Waits for the changes that were called earlier.
    ///
    /// A signal handler or a callback can get here while its thread holds the lock or waits for it. It is refused,
    /// since it would wait for itself.
    pub fn lock(&self) -> Result<CommitGuard> {
        self.db.check_trains()?;
        if self.own_ticket().is_some() {
            return Err(Error::Reentrant { path: self.db.root().to_owned() });
        }
        let ticket = self.queue.update(|queue| {
            queue.issued += 1;
            queue.waiting.push_back((queue.issued, Some(caller())));
            queue.issued
        });
        let guard = CommitGuard { queue: self.queue.clone(), ticket };
        self.wait_for(ticket).map(|()| guard)
    }

    /// As [`CommitLock::lock`], for a change that only rank 0 can make.
    pub fn lock_as_writer(&self) -> Result<CommitGuard> {
        self.db.check_writable().and_then(|()| self.lock())
    }

    /// Lets a trainer's read see the changes that were called earlier. Inside another call, it uses that one's lock.
    pub fn lock_to_read(&self) -> Result<Option<CommitGuard>> {
        self.db.check_open()?;
        match self.own_ticket() {
            Some(ticket) => self.wait_for(ticket).map(|()| None),
            None => self.db.trains().then(|| self.lock()).transpose(),
        }
    }

    fn own_ticket(&self) -> Option<u64> {
        let caller = Some(caller());
        self.queue.update(|queue| queue.waiting.iter().find(|(_, owner)| *owner == caller).map(|(ticket, _)| *ticket))
    }

    fn wait_for(&self, ticket: u64) -> Result<()> {
        self.queue.wait(|queue| queue.waiting.front().is_some_and(|(first, _)| *first == ticket).then_some(()))?;
        self.db.check_open()
    }
}

impl CommitGuard {
    /// Prepares the guard to outlive its call on another thread. The caller's later calls wait for it.
    pub fn hand_off(self) -> Self {
        self.queue.update(|queue| queue.waiting.front_mut().into_iter().for_each(|(_, owner)| *owner = None));
        self
    }
}

impl Drop for CommitGuard {
    fn drop(&mut self) {
        self.queue.update(|queue| queue.waiting.retain(|(ticket, _)| *ticket != self.ticket));
    }
}
