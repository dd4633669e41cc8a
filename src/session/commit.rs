//! The sessions' part in a commit and in a resume. Callers hold the turn.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;

use super::registry::{BASE, LiveSpace};
use super::snapshot::Writing;
use super::state::StateTensor;
use super::tensor::tensor_record;
use super::{Sessions, Tensor, Variable};
use crate::Result;
use crate::storage::records::{self, Blob};
use crate::storage::tables::SESSIONS;
use crate::storage::{Batch, Source};

/// Every session's space at the moment of a commit's call.
pub(crate) struct Captured(BTreeMap<u64, LiveSpace>);

/// The tensors of a commit.
pub(crate) enum StateTensors<'a> {
    ToWrite(&'a [StateTensor<'a>]),
    /// Their chunks are in the run, or in the commit's batch.
    Written(IndexMap<String, records::Tensor>),
}

impl StateTensors<'_> {
    pub fn bytes(&self) -> u64 {
        match self {
            Self::ToWrite(tensors) => tensors.iter().map(|tensor| tensor.source.size()).sum(),
            Self::Written(tensors) => tensors.values().map(|tensor| tensor.data.len).sum(),
        }
    }
}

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
        let state = self.0[&BASE].space.variables().filter(|variable| variable.of_state);
        let state: HashSet<usize> = state.filter_map(|variable| Some(variable.tensor.as_ref()?.identity())).collect();
        self.0.values().flat_map(|live| live.space.tensors()).filter(move |tensor| !state.contains(&tensor.identity()))
    }
}

impl Sessions {
    pub(crate) fn capture(&self) -> Captured {
        Captured(self.live.lock().spaces.clone())
    }

    /// Stores the state's tensors, its skeleton and every changed space. Returns the skeleton's blob.
    pub(crate) fn stage_commit(
        &self,
        captured: &mut Captured,
        state: StateTensors<'_>,
        skeleton: &[u8],
        batch: &mut Batch,
    ) -> Result<Blob> {
        let (state, written) = match state {
            StateTensors::ToWrite(tensors) => (tensors, IndexMap::new()),
            StateTensors::Written(tensors) => (&[][..], tensors),
        };
        let in_order = || state.iter().map(|tensor| &tensor.name).chain(written.keys()).map(String::as_str);
        let base = captured.0.entry(BASE).or_default();
        base.saved = None;
        // The last state's tensors go, and the new ones are listed, so that they get their ids.
        let names: HashSet<&str> = in_order().collect();
        let gone = |variable: &&Variable| {
            variable.of_state && !variable.name.as_deref().is_some_and(|name| names.contains(name))
        };
        for key in base.space.variables().filter(gone).map(|variable| variable.key).collect::<Vec<_>>() {
            base.space.remove(key.into());
        }
        let put = |base: &mut LiveSpace, name: &str, tensor| {
            let key = base.space.key_for(name)?;
            base.space.insert(Variable { key, name: Some(name.into()), tensor, of_state: true })
        };
        in_order().try_for_each(|name| put(base, name, None))?;

        let changed = |live: &LiveSpace| live.saved.is_none_or(|(version, _)| version != live.version);
        let unchanged = captured.0.values().filter(|live| !changed(live));
        Tensor::check(&self.store, unchanged.flat_map(|live| live.space.tensors()))?;
        let spaces: Vec<_> = captured.0.values().filter(|live| changed(live)).map(|live| &live.space).collect();
        let sources = state.iter().map(StateTensor::with_width).chain([(&skeleton as &dyn Source, 1)]).collect();
        let (mut writing, mut blobs) = Writing::start(&self.store, &self.counters, &spaces, sources, batch)?;
        let skeleton = blobs.pop().unwrap_or_default();

        let records = state.iter().zip(blobs).map(|(it, blob)| (&it.name, tensor_record(it.dtype, &it.shape, blob)));
        for (name, record) in records.chain(written.iter().map(|(name, record)| (name, record.clone()))) {
            let tensor = Tensor::from_record(&self.store, record, format!("tensor {name}"))?;
            put(captured.0.entry(BASE).or_default(), name, Some(tensor))?;
        }
        for (&id, live) in captured.0.iter_mut().filter(|(_, live)| changed(live)) {
            let snapshot = writing.add(id, &live.space, false, batch);
            live.saved = Some((live.version, snapshot));
            batch.put(SESSIONS, &id, &records::Session { id, snapshot: Some(snapshot) });
        }
        Ok(skeleton)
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
        for (id, _) in self.store.read(|view| view.all(SESSIONS))? {
            batch.remove(SESSIONS, &id);
        }
        saved.iter().for_each(|record| batch.put(SESSIONS, &record.id, record));
        self.load(saved).map(Captured)
    }

    /// Prepares to end the sessions that an earlier process left, in a run with no checkpoint.
    pub(crate) fn stage_restart(&self, batch: &mut Batch) -> Captured {
        let mut kept = self.capture();
        kept.0.retain(|id, live| {
            if live.reopened && *id != BASE {
                batch.remove(SESSIONS, id);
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
