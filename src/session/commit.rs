//! The sessions' part in a commit and in a resume. Callers hold the commit lock.

use std::collections::{BTreeMap, HashSet};

use super::registry::{BASE, LiveSpace};
use super::snapshot::{Snapshots, inline_room, unwritten};
use super::{Sessions, Space};
use crate::catalog::Row;
use crate::checkpoint::NewParts;
use crate::checkpoint::flat::{Encoded, WrittenState};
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
        // Another session keeps its damaged snapshot until it ends, but the base's variables would be dropped here.
        let base = captured.0.entry(BASE).or_default();
        if let Some((error, false)) = base.damage.take() {
            return Err(error);
        }
        base.saved = None;
        base.space.expect_state(state.names())?;
        let changed = |live: &LiveSpace| live.saved.is_none_or(|(version, _)| version != live.version);
        let unchanged = captured.0.values().filter(|live| !changed(live));
        Tensor::check(&self.store, unchanged.flat_map(|live| live.space.tensors()))?;
        let spaces = captured.0.values().filter(|live| changed(live)).map(|live| &live.space);
        let inline = inline_room(&self.store, spaces.clone()).is_some_and(|room| state.fits(room));
        let new = (&unwritten(&self.store, spaces, inline)?[..], inline);

        let WrittenState { skeleton, holdings, list, others } = state.write(&self.store, &self.counters, new, batch)?;
        let (bytes, base) = (list.iter().map(|(_, tensor)| tensor.size()).sum(), captured.0.entry(BASE).or_default());
        list.into_iter().try_for_each(|(name, tensor)| base.space.put_of_state(name, Some(tensor)))?;
        let parts = NewParts::of(&skeleton, holdings, base.space.state());
        let mut snapshots = Snapshots::new(&self.store, new, others)?;
        let (mut skeleton, mut blob) = (Some((skeleton, parts)), None);
        // The base comes first.
        for (&id, live) in captured.0.iter_mut().filter(|(_, live)| changed(live)) {
            let (snapshot, own) = snapshots.add((id, &live.space), false, skeleton.take(), batch)?;
            blob.get_or_insert(own);
            live.saved = Some((live.version, snapshot));
            batch.put_session(&records::Session { id, snapshot: Some(snapshot) });
        }
        Ok((blob.unwrap_or_default(), bytes))
    }

    /// Notes that the batch of [`Sessions::stage_commit`] was written.
    pub(crate) fn confirm_commit(&self, committed: Captured) {
        for (id, live) in &mut self.live.lock().spaces {
            let Some(committed) = committed.0.get(id) else { continue };
            live.saved = committed.saved;
            if *id == BASE {
                live.space.take_variables_of(&committed.space);
                live.damage = None;
            }
        }
    }

    /// Prepares to make a checkpoint's sessions the live ones.
    pub(crate) fn stage_rewind(&self, saved: &[records::Session], base: &Space, batch: &mut Batch) -> Result<Captured> {
        for live in self.store.db.read(|view| view.sessions())? {
            batch.remove_row(&Row::Session(live.id));
        }
        saved.iter().for_each(|record| batch.put_session(record));
        let spaces = self.load(saved, Some(base))?;
        let damage = spaces.values().find_map(|live| live.damage.clone());
        damage.map_or(Ok(Captured(spaces)), |(error, _)| Err(error))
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
