//! Puts commits and other long changes in call order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::ThreadId;

use super::threads::caller;
use super::wait::Watched;
use crate::Result;

#[derive(Default)]
struct Queue {
    issued: u64,
    /// Each ticket, with the thread whose call it belongs to, unless that call has returned.
    waiting: VecDeque<(u64, Option<ThreadId>)>,
}

/// A first-come, first-served lock whose guard can move to another thread.
#[derive(Clone, Default)]
pub(crate) struct Turns(Arc<Watched<Queue>>);

pub(crate) struct Turn {
    turns: Turns,
    ticket: u64,
}

impl Turns {
    /// Waits until every earlier turn has ended.
    ///
    /// A signal handler or a callback can get here while its thread has a turn or waits for one, and would then
    /// wait for itself. It gets `None`.
    pub fn take(&self) -> Result<Option<Turn>> {
        if self.own_ticket().is_some() {
            return Ok(None);
        }
        let ticket = self.0.update(|queue| {
            queue.issued += 1;
            queue.waiting.push_back((queue.issued, Some(caller())));
            queue.issued
        });
        let turn = Turn { turns: self.clone(), ticket };
        self.wait_for(ticket).map(|()| Some(turn))
    }

    /// As [`Turns::take`], for a read, which can also share the turn of the call that it is inside of.
    pub fn take_to_read(&self) -> Result<Option<Turn>> {
        match self.own_ticket() {
            Some(ticket) => self.wait_for(ticket).map(|()| None),
            None => self.take(),
        }
    }

    fn own_ticket(&self) -> Option<u64> {
        let caller = Some(caller());
        self.0.update(|queue| queue.waiting.iter().find(|(_, owner)| *owner == caller).map(|(ticket, _)| *ticket))
    }

    fn wait_for(&self, ticket: u64) -> Result<()> {
        self.0.wait(|queue| queue.waiting.front().is_some_and(|(first, _)| *first == ticket).then_some(()))
    }
}

impl Turn {
    /// Prepares the turn to outlive its call on another thread. The caller's later calls wait for it.
    pub fn hand_off(self) -> Self {
        self.turns.0.update(|queue| queue.waiting.front_mut().into_iter().for_each(|(_, owner)| *owner = None));
        self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.turns.0.update(|queue| queue.waiting.retain(|(ticket, _)| *ticket != self.ticket));
    }
}
