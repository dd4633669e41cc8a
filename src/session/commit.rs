//! The sessions' part in a commit and in a resume. Callers hold the commit lock.

use std::collections::{BTreeMap, HashSet};

use super::Sessions;
use super::registry::{BASE, LiveSpace};
use super::snapshot::{Snapshots, unwritten};
use crate::catalog::Row;
use crate::checkpoint::format1::{Encoded, WrittenState};
use crate::format::records::{self, Blob};
use crate::store::Batch;
use crate::{Result, Tensor};

/// Every session's space at the moment of a commit's call.
pub(crate) struct Captured(BTreeMap<u64, LiveSpace>);

impl Captured {
    /// The sessions' records, the base first.
    pub fn records(&self) -> Vec<records::Session> {
        self.0
            .iter()
            .map(|(&id, live)| records::Session { id, snapshot: live.saved.map(|(_, snapshot)| snapshot) })
            .collect()
    }

    /// The tensors that are not a state's.
    pub fn other_tensors(&self) -> impl Iterator<Item = &Tensor> {
        let state: HashSet<usize> = self.0[&BASE].space.state().map(|(_, tensor)| tensor.identity()).collect();
        self.0.values().flat_map(|live| live.space.tensors()).filter(move |tensor| !state.contains(&tensor.identity()))
    }
}

impl Sessions {
    pub(crate) fn capture(&self) -> Captured {
        Captured(self.live.lock().spaces.clone())
    }

    /// Stores a state, as the base's new variables, and every changed space.
    ///
    /// Returns the skeleton's blob and the state's size.
    pub(crate) fn stage_commit(
        &self,
        captured: &mut Captured,
        state: Encoded<'_>,
        batch: &mut Batch,
    ) -> Result<(Blob, u64)> {
        let base = captured.0.entry(BASE).or_default();
        base.saved = None;
        base.space.expect_state(state.names())?;
        let changed = |live: &LiveSpace| live.saved.is_none_or(|(version, _)| version != live.version);
        let unchanged = captured.0.values().filter(|live| !changed(live));
        Tensor::check(&self.store, unchanged.flat_map(|live| live.space.tensors()))?;
        let in_memory =
            unwritten(&self.store, captured.0.values().filter(|live| changed(live)).map(|live| &live.space))?;

        let WrittenState { skeleton, list, others } = state.write(&self.store, &self.counters, &in_memory, batch)?;
        let (bytes, base) = (list.iter().map(|(_, tensor)| tensor.size()).sum(), captured.0.entry(BASE).or_default());
        list.into_iter().try_for_each(|(name, tensor)| base.space.put_of_state(name, Some(tensor)))?;
        let mut snapshots = Snapshots::new(&self.store, &in_memory, others)?;
        for (&id, live) in captured.0.iter_mut().filter(|(_, live)| changed(live)) {
            let snapshot = snapshots.add(id, &live.space, false, batch);
            live.saved = Some((live.version, snapshot));
            batch.put_session(&records::Session { id, snapshot: Some(snapshot) });
        }
        Ok((skeleton, bytes))
    }

    /// Notes that the batch of [`Sessions::stage_commit`] was written.
    pub(crate) fn confirm_commit(&self, committed: Captured) {
        for (id, live) in &mut self.live.lock().spaces {
            let Some(committed) = committed.0.get(id) else { continue };
            live.saved = committed.saved;
            if *id == BASE {
                live.space.take_variables_of(&committed.space);
            }
        }
    }

    /// Prepares to make a checkpoint's sessions the live ones.
    pub(crate) fn stage_rewind(&self, saved: &[records::Session], batch: &mut Batch) -> Result<Captured> {
        for live in self.store.db.read(|view| view.sessions())? {
            batch.remove_row(&Row::Session(live.id));
        }
        saved.iter().for_each(|record| batch.put_session(record));
        self.load(saved).map(Captured)
    }

    /// Prepares to end the sessions that an earlier process left, in a run with no checkpoint.
    pub(crate) fn stage_restart(&self, batch: &mut Batch) -> Captured {
        let mut kept = self.capture();
        kept.0.retain(|id, live| {
            if live.reopened && *id != BASE {
                batch.remove_row(&Row::Session(*id));
            }
            !live.reopened || *id == BASE
        });
        kept
    }

    /// Notes that the batch of a rewind or a restart was written.
    pub(crate) fn confirm_rewind(&self, restored: Captured) {
        let mut live = self.live.lock();
        live.bound.retain(|_, id| restored.0.contains_key(id));
        live.spaces = restored.0;
    }
}
