//! Reads and writes one session.

use std::fmt;

use super::registry::BASE;
use super::snapshot::{Snapshots, inline_room, unwritten};
use super::{Key, Lookup, Sessions, Space, Variable};
use crate::store::{Batch, CommitGuard};
use crate::{Error, Result, Tensor, TensorView};

/// A handle on a session, which any thread may use. Its calls fail once the session has ended.
#[derive(Clone)]
pub struct Session {
    sessions: Sessions,
    id: u64,
}

impl Session {
    pub(super) fn new(sessions: &Sessions, id: u64) -> Self {
        Session { sessions: sessions.clone(), id }
    }

    /// Its id; the base has 0.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Copies a tensor into a variable, which keeps its key and its name.
    /// A new name gets the next external id.
    pub fn put<'a>(&self, variable: impl Into<Lookup<'a>>, tensor: TensorView<'_>) -> Result<Key> {
        let lookup = variable.into();
        let _guard = self.after_commits()?;
        let tensor = Some(self.copy(&tensor)?);
        self.write(|space| {
            let (key, name) = match lookup {
                Lookup::Key(key) => (key, space.variable(key).and_then(|old| old.name.clone())),
                Lookup::Name(name) => (space.key_for(name)?, Some(name.to_owned())),
            };
            space.insert(Variable { key, name, tensor, of_state: false }).map(|()| key)
        })
    }

    /// Copies a tensor into the variable at `key`, and gives it a name that no other variable has.
    pub fn put_named(&self, key: impl Into<Key>, name: &str, tensor: TensorView<'_>) -> Result<()> {
        let _guard = self.after_commits()?;
        let tensor = Some(self.copy(&tensor)?);
        self.write(|space| space.insert(Variable { key: key.into(), name: Some(name.into()), tensor, of_state: false }))
    }

    /// Lists a variable that awaits a value.
    pub fn placeholder(&self, key: impl Into<Key>, name: Option<&str>) -> Result<()> {
        let _guard = self.after_commits()?;
        self.write(|space| {
            space.insert(Variable { key: key.into(), name: name.map(Into::into), tensor: None, of_state: false })
        })
    }

    /// A variable's tensor; `None` for a missing variable or a placeholder.
    pub fn get<'a>(&self, variable: impl Into<Lookup<'a>>) -> Result<Option<Tensor>> {
        Ok(self.space()?.get(variable).cloned())
    }

    /// Drops a variable with its key and name. Returns whether there was one.
    pub fn remove<'a>(&self, variable: impl Into<Lookup<'a>>) -> Result<bool> {
        let _guard = self.after_commits()?;
        self.write(|space| Ok(space.remove(variable.into())))
    }

    /// Copies a tensor into the stash, over any that was there.
    pub fn store(&self, node: i64, name: &str, tensor: TensorView<'_>) -> Result<()> {
        let tensor = self.copy(&tensor)?;
        self.write(|space| {
            space.store(node, name.into(), tensor);
            Ok(())
        })
    }

    /// Reads an entry of the stash, and leaves it there.
    pub fn extract(&self, node: i64, name: &str) -> Result<Option<Tensor>> {
        Ok(self.current_space()?.extract(node, name).cloned())
    }

    /// Empties the stash.
    pub fn clear_stash(&self) -> Result<()> {
        self.write(|space| {
            space.clear_stash();
            Ok(())
        })
    }

    /// The variables and the stash as they are now. No tensor is copied.
    pub fn space(&self) -> Result<Space> {
        let _guard = (self.id == BASE).then(|| self.sessions.store.commits.lock_to_read()).transpose()?;
        self.current_space()
    }

    /// Stores an image of the variables and the stash for good, and returns its id.
    pub fn snapshot(&self) -> Result<u64> {
        let Sessions { store, counters, .. } = &self.sessions;
        let _guard = store.commits.lock_as_writer()?;
        let (space, mut batch) = (self.current_space()?, Batch::default());
        let inline = inline_room(store, [&space].into_iter()).is_some();
        let new = unwritten(store, [&space].into_iter(), inline)?;
        let sources = Vec::from_iter(new.iter().map(Tensor::with_width));
        let blobs = counters.write_blobs(store, &sources, inline, &mut batch)?;
        let mut snapshots =
            Snapshots::new(store, (&new, inline), blobs.iter().map(|it| batch.chunks_of(it)).collect())?;
        let (id, _) = snapshots.add((self.id, &space), true, None, &mut batch)?;
        store.db.write(batch)?;
        Ok(id)
    }

    /// A commit under way is about to change the base's variables, so other changes to them wait for it.
    fn after_commits(&self) -> Result<Option<CommitGuard>> {
        let store = &self.sessions.store;
        (self.id == BASE && store.db.is_writer()).then(|| store.commits.lock_as_writer()).transpose()
    }

    fn copy(&self, tensor: &TensorView<'_>) -> Result<Tensor> {
        self.sessions.store.db.check_writable()?;
        Tensor::copy_of(tensor, &self.sessions.counters)
    }

    fn current_space(&self) -> Result<Space> {
        let Session { sessions, id } = self;
        sessions.store.db.check_open()?;
        if sessions.store.db.is_writer() {
            let live = sessions.live.lock();
            let live = live.spaces.get(id).ok_or(Error::UnknownSession { id: *id })?;
            return live.check().map(|()| live.space.clone());
        }
        loop {
            return match sessions.store.db.read(|view| view.session(*id))? {
                Some(record) => match sessions.stored_space(&record, &format!("session {id}")) {
                    // The writer has replaced that snapshot since the record was read.
                    Err(Error::Removed { .. }) => continue,
                    other => other,
                },
                None if *id == BASE => Ok(Space::default()),
                None => Err(Error::UnknownSession { id: *id }),
            };
        }
    }

    fn write<T>(&self, change: impl FnOnce(&mut Space) -> Result<T>) -> Result<T> {
        self.sessions.store.db.check_writable()?;
        let mut live = self.sessions.live.lock();
        let live = live.spaces.get_mut(&self.id).ok_or(Error::UnknownSession { id: self.id })?;
        live.check()?;
        live.version += 1;
        change(&mut live.space)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({})", self.id)
    }
}
