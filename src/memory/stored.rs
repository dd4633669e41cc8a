//! Counters to and from their records.

use super::counters::Cell;
use super::{Counter, Counters, Group};
use crate::Result;
use crate::format::records;
use crate::store::Store;

impl Counters {
    /// The counters as of the last commit.
    pub(crate) fn load(store: &Store) -> Result<Self> {
        let counters = Counters::default();
        for record in store.db.read(|view| view.counters())? {
            let records::Counter { reserved, peak, limit, .. } = record;
            counters.0.lock().insert(counter_of(&record), Cell { reserved, charged: 0, peak, limit });
        }
        Ok(counters)
    }

    pub(crate) fn records(&self) -> Vec<records::Counter> {
        let record = |(counter, cell): (&Counter, &Cell)| {
            let (kind, id) = match *counter {
                Counter::Device(id) => (0, id),
                Counter::Group(Group::Host) => (1, 0),
                Counter::Group(Group::Device) => (1, 1),
            };
            records::Counter { kind, id, reserved: cell.reserved, peak: cell.peak, limit: cell.limit }
        };
        self.0.lock().iter().map(record).collect()
    }

    /// A copy of these counters, to try a change on.
    pub(crate) fn detached(&self) -> Self {
        let copy = Counters::default();
        copy.0.lock().clone_from(&self.0.lock());
        copy
    }

    /// Restores a checkpoint's reservations. Limits belong to this machine, and peaks never fall.
    pub(crate) fn rewind(&self, saved: &[records::Counter]) {
        let mut cells = self.0.lock();
        cells.values_mut().for_each(|cell| cell.reserved = 0);
        for record in saved {
            let cell = cells.entry(counter_of(record)).or_default();
            cell.reserved = record.reserved;
            cell.peak = cell.peak.max(cell.used());
        }
    }
}

fn counter_of(record: &records::Counter) -> Counter {
    match (record.kind, record.id) {
        (0, id) => Counter::Device(id),
        (_, 0) => Group::Host.into(),
        _ => Group::Device.into(),
    }
}
