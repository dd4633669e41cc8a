//! The live sessions, and the threads that they are bound to.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use super::snapshot::to_space;
use super::{Session, Space};
use crate::catalog::{IdKind, Row, SnapshotRow};
use crate::checkpoint::Image;
use crate::format::records;
use crate::memory::Counters;
use crate::store::{Batch, Store};
use crate::{Error, ErrorKind, Result};

pub(super) const BASE: u64 = 0;

/// A run's sessions. Clones share them.
///
/// Starting and ending a session are durable at once; its contents become durable with each commit.
#[derive(Clone)]
pub struct Sessions {
    pub(super) store: Arc<Store>,
    pub(super) counters: Counters,
    /// Empty in a reader, which goes to the trees each time.
    pub(super) live: Arc<Mutex<Live>>,
}

#[derive(Default)]
pub(super) struct Live {
    pub spaces: BTreeMap<u64, LiveSpace>,
    pub bound: HashMap<ThreadId, u64>,
}

#[derive(Clone, Default)]
pub(super) struct LiveSpace {
    pub space: Space,
    /// Rises with each write.
    pub version: u64,
    /// The version that was last stored, and its snapshot.
    pub saved: Option<(u64, u64)>,
    /// Whether it was read from the run, not started by this handle.
    pub reopened: bool,
    /// Why its snapshot cannot be read, and whether that held only a state, which the next commit replaces anyway.
    ///
    /// The run opens all the same, so that it can be resumed from an older checkpoint.
    pub damage: Option<(Error, bool)>,
}

impl LiveSpace {
    pub fn check(&self) -> Result<()> {
        self.damage.as_ref().map_or(Ok(()), |(error, _)| Err(error.clone()))
    }
}

impl Sessions {
    pub(crate) fn open(store: Arc<Store>, counters: Counters) -> Result<Self> {
        let sessions = Sessions { store, counters, live: Arc::default() };
        if sessions.store.db.is_writer() {
            let records = sessions.store.db.read(|view| view.sessions())?;
            sessions.live.lock().spaces = sessions.load(&records, None)?;
        }
        Ok(sessions)
    }

    /// The base space, which is always there.
    pub fn base(&self) -> Session {
        Session::new(self, BASE)
    }

    /// Starts a session as a copy of the base, with an empty stash, and binds it to this thread.
    pub fn start(&self) -> Result<Session> {
        let _guard = self.store.commits.lock_as_writer()?;
        self.check_unbound()?;
        self.live.lock().spaces.get(&BASE).map_or(Ok(()), LiveSpace::check)?;
        let id = self.store.db.read(|view| view.last_id(IdKind::Session))? + 1;
        let base = self.store.db.read(|view| view.session(BASE))?;
        let mut batch = Batch::default();
        batch.put_last_id(IdKind::Session, id);
        batch.put_session(&records::Session { id, snapshot: base.and_then(|base| base.snapshot) });
        self.store.db.write(batch)?;

        let mut live = self.live.lock();
        let mut started = LiveSpace::default();
        started.space.take_variables_of(&live.spaces[&BASE].space);
        live.spaces.insert(id, started);
        live.bound.insert(thread::current().id(), id);
        Ok(Session::new(self, id))
    }

    /// Binds a live session to this thread, taking it from any other.
    pub fn resume(&self, id: u64) -> Result<Session> {
        let _guard = self.store.commits.lock_as_writer()?;
        self.check_unbound()?;
        self.check_started(id)?;
        let mut live = self.live.lock();
        live.bound.retain(|_, bound| *bound != id);
        live.bound.insert(thread::current().id(), id);
        Ok(Session::new(self, id))
    }

    /// The session that is bound to this thread.
    pub fn current(&self) -> Result<Session> {
        self.store.db.check_open()?;
        let id = self.live.lock().bound.get(&thread::current().id()).copied();
        id.map(|id| Session::new(self, id)).ok_or(Error::NoSession)
    }

    /// A live session, or the base, from any thread.
    pub fn get(&self, id: u64) -> Result<Session> {
        if id != BASE {
            self.check_started(id)?;
        }
        Ok(Session::new(self, id))
    }

    /// Ends a session and unbinds it. Nothing is merged back, and its snapshots stay readable.
    pub fn end(&self, id: u64) -> Result<()> {
        let _guard = self.store.commits.lock_as_writer()?;
        self.check_started(id)?;
        let mut batch = Batch::default();
        batch.remove_row(&Row::Session(id));
        self.store.db.write(batch)?;
        let mut live = self.live.lock();
        live.spaces.remove(&id);
        live.bound.retain(|_, bound| *bound != id);
        Ok(())
    }

    /// The ids of the live sessions, ascending, without the base.
    pub fn live(&self) -> Result<Vec<u64>> {
        Ok(self
            .store
            .db
            .read(|view| view.sessions())?
            .iter()
            .map(|session| session.id)
            .filter(|&id| id != BASE)
            .collect())
    }

    /// Reads a snapshot that [`Session::snapshot`] took.
    pub fn snapshot(&self, id: u64) -> Result<Space> {
        match self.store.db.read(|view| view.snapshot(id))? {
            Some(SnapshotRow::Inline(records::Snapshot { explicit: true, .. }))
            | Some(SnapshotRow::Bundled(records::Space { explicit: true, .. })) => {
                self.read_space(id, &format!("snapshot {id}")).map(|(_, space)| space)
            }
            _ => Err(Error::unknown("snapshot", id, self.snapshots()?.iter().map(|(id, _)| id))),
        }
    }

    /// The id of each snapshot that was taken, with the id of its session.
    pub fn snapshots(&self) -> Result<Vec<(u64, u64)>> {
        self.store.db.read(|view| view.explicit_snapshots())
    }

    /// The space that a session's record stands for. `label` names it in errors.
    pub(crate) fn stored_space(&self, record: &records::Session, label: &str) -> Result<Space> {
        let Some(id) = record.snapshot else { return Ok(Space::default()) };
        let (session, mut space) = self.read_space(id, label)?;
        if session != record.id {
            space.clear_stash();
        }
        Ok(space)
    }

    /// A snapshot, with the id of the session that it was taken of.
    fn read_space(&self, snapshot: u64, label: &str) -> Result<(u64, Space)> {
        let image = Image::read(&self.store, snapshot, None);
        let image = image.map_err(|error| error.within(|| format!("the manifest of {label}")))?;
        Ok((image.snapshot.session, to_space(&self.store, image, label)?))
    }

    /// The caller holds the commit lock, or is opening the run. It passes the base if it has read that already.
    pub(super) fn load(&self, records: &[records::Session], base: Option<&Space>) -> Result<BTreeMap<u64, LiveSpace>> {
        let mut spaces = BTreeMap::from([(BASE, LiveSpace::default())]);
        for record in records {
            let bundled = match self.store.db.read(|view| view.snapshot(record.snapshot.unwrap_or_default()))? {
                Some(SnapshotRow::Bundled(space)) => Some(space),
                _ => None,
            };
            let read = || self.stored_space(record, &format!("session {}", record.id));
            let (space, damage) = match base.filter(|_| record.id == BASE).cloned().map_or_else(read, Ok) {
                Err(error) if error.kind() == ErrorKind::Damage => {
                    (Space::default(), Some((error, bundled.as_ref().is_some_and(|space| space.only_state))))
                }
                space => (space?, None),
            };
            let chunks = space.tensors().filter_map(|tensor| tensor.stored()).flat_map(|(chunks, _)| chunks);
            let contents = bundled.and_then(|space| self.store.blobs.contents(&space.bundle).ok()).unwrap_or_default();
            self.store.blobs.offer(chunks.chain(contents.own_chunks()).copied().collect());
            let saved = record.snapshot.map(|snapshot| (0, snapshot));
            spaces.insert(record.id, LiveSpace { space, version: 0, saved, reopened: true, damage });
        }
        Ok(spaces)
    }

    /// Frees the variables of a closed run.
    pub(crate) fn clear(&self) {
        *self.live.lock() = Live::default();
    }

    fn check_unbound(&self) -> Result<()> {
        self.current().map_or(Ok(()), |session| Err(Error::AlreadyBound { id: session.id() }))
    }

    fn check_started(&self, id: u64) -> Result<()> {
        match id != BASE && self.store.db.read(|view| view.session(id))?.is_some() {
            true => Ok(()),
            false => Err(Error::UnknownSession { id }),
        }
    }
}
