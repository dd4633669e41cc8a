//! The counters' arithmetic.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Error, Result};

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Group {
    /// Main memory.
    Host,
    /// The memory of all accelerators.
    Device,
}

/// Names a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Counter {
    /// One device's, by its id.
    Device(u32),
    /// A whole group's.
    Group(Group),
}

impl From<Group> for Counter {
    fn from(group: Group) -> Self {
        Counter::Group(group)
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Counter::Device(id) => write!(f, "device {id}"),
            Counter::Group(Group::Host) => f.write_str("group host"),
            Counter::Group(Group::Device) => f.write_str("group device"),
        }
    }
}

/// A counter's reading, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// What callers have reserved, and the store's own charges.
    pub used_bytes: u64,
    /// The most that was ever used.
    pub peak_bytes: u64,
    /// `None` if unlimited.
    pub limit_bytes: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Cell {
    pub reserved: u64,
    /// The store's own buffers, which end with the process.
    pub charged: u64,
    pub peak: u64,
    /// 0 if unlimited.
    pub limit: u64,
}

impl Cell {
    pub fn used(&self) -> u64 {
        self.reserved.saturating_add(self.charged)
    }

    fn usage(&self) -> Usage {
        Usage { used_bytes: self.used(), peak_bytes: self.peak, limit_bytes: (self.limit > 0).then_some(self.limit) }
    }
}

type Cells = BTreeMap<Counter, Cell>;

/// A run's memory counters. Clones share them, and each commit stores them.
#[derive(Clone, Default)]
pub struct Counters(pub(super) Arc<Mutex<Cells>>);

impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Counters").finish_non_exhaustive()
    }
}

impl Counters {
    /// Sets a limit; 0 or less is unlimited. A limit below the usage frees nothing.
    pub fn set_limit(&self, counter: impl Into<Counter>, bytes: i64) {
        self.0.lock().entry(counter.into()).or_default().limit = bytes.max(0).unsigned_abs();
    }

    /// Fails as [`Counters::reserve`] would, but changes nothing.
    pub fn check(&self, device: u32, group: Group, bytes: u64) -> Result<()> {
        admit(&self.0.lock(), &both(device, group), bytes)
    }

    /// Adds to the device and to the group in one step, or to neither.
    pub fn reserve(&self, device: u32, group: Group, bytes: u64) -> Result<()> {
        self.add(&both(device, group), bytes, |cell| &mut cell.reserved)
    }

    /// Subtracts from the device and from the group in one step, or from neither.
    pub fn release(&self, device: u32, group: Group, bytes: u64) -> Result<()> {
        let mut cells = self.0.lock();
        for counter in both(device, group) {
            let reserved = cells.get(&counter).map_or(0, |cell| cell.reserved);
            if reserved < bytes {
                return Err(Error::Underflow { counter, reserved, requested: bytes });
            }
        }
        for counter in both(device, group) {
            cells.entry(counter).and_modify(|cell| cell.reserved -= bytes);
        }
        Ok(())
    }

    /// Reads a counter. One that was never touched reads 0.
    pub fn usage(&self, counter: impl Into<Counter>) -> Usage {
        self.0.lock().get(&counter.into()).map(Cell::usage).unwrap_or_default()
    }

    /// Every counter that has been touched: devices, then groups.
    pub fn all(&self) -> Vec<(Counter, Usage)> {
        self.0.lock().iter().map(|(counter, cell)| (*counter, cell.usage())).collect()
    }

    /// Accounts for one of the store's own buffers, until the result is dropped.
    pub(crate) fn charge(&self, bytes: u64) -> Result<Charge> {
        self.add(&[Group::Host.into()], bytes, |cell| &mut cell.charged)?;
        Ok(Charge { counters: self.clone(), bytes, pid: std::process::id() })
    }

    fn add(&self, counters: &[Counter], bytes: u64, field: fn(&mut Cell) -> &mut u64) -> Result<()> {
        let mut cells = self.0.lock();
        admit(&cells, counters, bytes)?;
        for counter in counters {
            let cell = cells.entry(*counter).or_default();
            *field(cell) += bytes;
            cell.peak = cell.peak.max(cell.used());
        }
        Ok(())
    }
}

fn both(device: u32, group: Group) -> [Counter; 2] {
    [Counter::Device(device), group.into()]
}

fn admit(cells: &Cells, counters: &[Counter], requested: u64) -> Result<()> {
    for &counter in counters {
        let Usage { used_bytes: used, limit_bytes: limit, .. } =
            cells.get(&counter).map(Cell::usage).unwrap_or_default();
        let total = used.saturating_add(requested);
        if total > i64::MAX as u64 {
            return Err(Error::Overflow { what: format!("adding {requested} bytes to the {used} of {counter}") });
        }
        if let Some(limit) = limit.filter(|&limit| total > limit) {
            return Err(Error::Limit { counter, used, requested, limit });
        }
    }
    Ok(())
}

/// Host memory that the store holds.
pub(crate) struct Charge {
    counters: Counters,
    bytes: u64,
    pid: u32,
}

impl Drop for Charge {
    fn drop(&mut self) {
        // In a forked child, the lock may be held by a thread that is not there.
        if self.pid == std::process::id() {
            self.counters.0.lock().entry(Group::Host.into()).and_modify(|cell| cell.charged -= self.bytes);
        }
    }
}
