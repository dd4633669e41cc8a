//! Puts commits and other long changes in call order.

use std::collections::VecDeque;
use std::sync::Arc;

use super::wait::Watched;
use crate::Result;

#[derive(Default)]
struct Queue {
    issued: u64,
    waiting: VecDeque<u64>,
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
    pub fn take(&self) -> Result<Turn> {
        let ticket = self.0.update(|queue| {
            queue.issued += 1;
            queue.waiting.push_back(queue.issued);
            queue.issued
        });
        let turn = Turn { turns: self.clone(), ticket };
        self.0.wait(|queue| (queue.waiting.front() == Some(&ticket)).then_some(()))?;
        Ok(turn)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.turns.0.update(|queue| queue.waiting.retain(|ticket| *ticket != self.ticket));
    }
}
