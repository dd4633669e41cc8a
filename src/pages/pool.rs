//! The bounded pool of page buffers that passes between the writer and its shards.

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::Page;
use crate::memory::{Charge, Counters};
use crate::wait::{POLL, check_interrupt};
use crate::{Error, Result};

/// Where a shard returns a written page's buffer, or its failure.
pub(super) type Returns = Sender<Result<Page>>;

pub(super) struct Pool {
    returned: Receiver<Result<Page>>,
    returns: Returns,
    capacity: usize,
    page_bytes: u64,
    counters: Counters,
    /// One for each buffer that has been made.
    charges: Vec<Charge>,
    failure: Option<Error>,
}

impl Pool {
    pub fn new(capacity: usize, page_bytes: u64, counters: Counters) -> Self {
        let (returns, returned) = unbounded();
        Pool { returned, returns, capacity, page_bytes, counters, charges: Vec::new(), failure: None }
    }

    pub fn returns(&self) -> Returns {
        self.returns.clone()
    }

    /// An empty page. It waits while all buffers are out, or the memory limit allows no more.
    pub fn allocate(&mut self) -> Result<Page> {
        let mut returned = self.failure.clone().map(Err).or_else(|| self.returned.try_recv().ok());
        if returned.is_none() && self.charges.len() < self.capacity {
            match self.counters.charge(self.page_bytes) {
                Ok(charge) => {
                    self.charges.push(charge);
                    return Ok(self.fresh());
                }
                Err(error) if self.charges.is_empty() => return Err(error),
                Err(_) => {}
            }
        }
        loop {
            if let Some(returned) = returned {
                let mut page = returned.inspect_err(|error| self.failure = Some(error.clone()))?;
                page.clear();
                return Ok(page);
            }
            check_interrupt()?;
            returned = self.returned.recv_timeout(POLL).ok();
        }
    }

    /// With room for a whole page and a usual last row, so that it does not double to hold them.
    fn fresh(&self) -> Page {
        let mut page = Page::new();
        page.entries.reserve_exact(self.page_bytes as usize / 8 + 1024);
        page
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::memory::Group;

    /// Takes `free` buffers at once, and returns what the next allocation gives after `returned`.
    fn after_waiting(mut pool: Pool, free: usize, returned: Result<Page>) -> Result<Page> {
        let returns = pool.returns();
        for _ in 0..free {
            pool.allocate().unwrap();
        }
        let waiter = std::thread::spawn(move || pool.allocate());
        std::thread::sleep(Duration::from_millis(100));
        assert!(!waiter.is_finished(), "allocation {} should wait", free + 1);
        returns.send(returned).unwrap();
        waiter.join().unwrap()
    }

    #[test]
    fn two_shards_and_six_extra_give_eight_buffers() {
        assert!(after_waiting(Pool::new(2 + 6, 64, Counters::default()), 8, Ok(Page::new())).is_ok());
    }

    #[test]
    fn a_write_failure_wakes_the_waiter() {
        let woken =
            after_waiting(Pool::new(2, 64, Counters::default()), 2, Err(Error::DiskFull { path: "pack".into() }));
        assert!(matches!(woken, Err(Error::DiskFull { .. })));
    }

    #[test]
    fn the_memory_limit_shrinks_the_pool() {
        let counters = Counters::default();
        counters.set_limit(Group::Host, 3 * 64);
        assert!(after_waiting(Pool::new(8, 64, counters), 3, Ok(Page::new())).is_ok());
    }
}
