//! The rows of sessions, snapshots and memory counters, and the ids that have been given out.

use crate::Result;
use crate::format::records;
use crate::format::tables::{COUNTERS, IDS, SESSIONS, SNAPSHOTS, SPACES};
use crate::store::{Batch, View};

/// A kind of thing that is numbered from 1, and never reuses a number.
#[derive(Clone, Copy)]
pub(crate) enum IdKind {
    Session,
    Snapshot,
    ScalarBlock,
}

impl IdKind {
    fn key(self) -> String {
        ["session", "snapshot", "scalar block"][self as usize].into()
    }
}

/// A snapshot's row.
pub(crate) enum SnapshotRow {
    Inline(records::Snapshot),
    Bundled(records::Space),
}

impl View<'_> {
    /// The last id that was given out, or 0.
    pub fn last_id(self, kind: IdKind) -> Result<u64> {
        Ok(self.get(IDS, &kind.key())?.map_or(0, |id| id.to_native()))
    }

    pub fn session(self, id: u64) -> Result<Option<records::Session>> {
        Ok(self.get(SESSIONS, &id)?.map(|record| record.owned()))
    }

    /// The live sessions, by id.
    pub fn sessions(self) -> Result<Vec<records::Session>> {
        self.range(SESSIONS, ..).map(|row| Ok(row?.1.owned())).collect()
    }

    pub fn snapshot(self, id: u64) -> Result<Option<SnapshotRow>> {
        Ok(match self.get(SPACES, &id)? {
            Some(space) => Some(SnapshotRow::Bundled(space.owned())),
            None => self.get(SNAPSHOTS, &id)?.map(|snapshot| SnapshotRow::Inline(snapshot.owned())),
        })
    }

    /// The id of each snapshot that a caller asked for, with the id of its session.
    pub fn explicit_snapshots(self) -> Result<Vec<(u64, u64)>> {
        let inline = self.range(SNAPSHOTS, ..).map(|row| row.map(|(id, it)| (id, it.session.to_native(), it.explicit)));
        let bundled = self.range(SPACES, ..).map(|row| row.map(|(id, it)| (id, it.session.to_native(), it.explicit)));
        let taken = inline.chain(bundled).filter(|row| !matches!(row, Ok((_, _, false))));
        let mut taken = taken.map(|row| row.map(|(id, session, _)| (id, session))).collect::<Result<Vec<_>>>()?;
        taken.sort_unstable();
        Ok(taken)
    }

    pub fn counters(self) -> Result<Vec<records::Counter>> {
        self.range(COUNTERS, ..).map(|row| Ok(row?.1.owned())).collect()
    }
}

impl Batch {
    pub fn put_last_id(&mut self, kind: IdKind, id: u64) {
        self.put(IDS, &kind.key(), &id);
    }

    pub fn put_session(&mut self, record: &records::Session) {
        self.put(SESSIONS, &record.id, record);
    }

    pub fn put_snapshot(&mut self, id: u64, row: &SnapshotRow) {
        match row {
            SnapshotRow::Inline(snapshot) => self.put(SNAPSHOTS, &id, snapshot),
            SnapshotRow::Bundled(space) => self.put(SPACES, &id, space),
        }
    }

    pub fn put_counters(&mut self, records: &[records::Counter]) {
        records.iter().for_each(|record| self.put(COUNTERS, &(record.kind, record.id), record));
    }
}
