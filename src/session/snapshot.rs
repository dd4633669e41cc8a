//! Spaces to and from their snapshot records.

use std::collections::HashMap;
use std::sync::Arc;

use super::tensor::tensor_record;
use super::{Key, Space, Tensor, Variable};
use crate::Result;
use crate::memory::Counters;
use crate::storage::records::{self, Blob};
use crate::storage::tables::{IDS, SNAPSHOTS};
use crate::storage::{Batch, Source, Store};

const SNAPSHOT_IDS: &str = "snapshot";

/// Snapshots on their way into a batch. The caller holds the turn.
pub(super) struct Writing {
    /// The blobs of tensors that are held in memory, by their identity.
    blobs: HashMap<usize, Blob>,
    last_id: u64,
}

impl Writing {
    /// Stores the tensors of `spaces`, and `others` with them. Returns the blobs of `others`.
    pub fn start<'a>(
        store: &Store,
        counters: &Counters,
        spaces: &[&'a Space],
        mut sources: Vec<(&'a dyn Source, usize)>,
        batch: &mut Batch,
    ) -> Result<(Self, Vec<Blob>)> {
        let tensors = || spaces.iter().flat_map(|space| space.tensors());
        Tensor::check(store, tensors())?;
        let in_memory: HashMap<usize, &Tensor> =
            tensors().filter(|tensor| tensor.stored().is_none()).map(|tensor| (tensor.identity(), tensor)).collect();
        let others = sources.len();
        sources.extend(in_memory.values().map(|tensor| (*tensor as &dyn Source, tensor.dtype().size())));

        let (plan, _charge) = counters.plan_write(store, &sources)?;
        let mut blobs = store.write_blobs(&sources, plan, batch)?;
        let own = in_memory.keys().copied().zip(blobs.split_off(others)).collect();
        Ok((Writing { blobs: own, last_id: store.last_id(SNAPSHOT_IDS)? }, blobs))
    }

    /// Adds a snapshot of a space whose tensors are stored, and returns its id.
    pub fn add(&mut self, session: u64, space: &Space, explicit: bool, batch: &mut Batch) -> u64 {
        let record = |tensor: &Tensor| {
            let blob = tensor.stored().map_or_else(|| &self.blobs[&tensor.identity()], |(blob, _)| blob);
            tensor_record(tensor.dtype(), tensor.shape(), blob.clone())
        };
        let variables = space.variables().map(|variable| records::Variable {
            node: variable.key.node,
            index: variable.key.index,
            name: variable.name.clone(),
            tensor: variable.tensor.as_ref().map(record),
            of_state: variable.of_state,
        });
        let stash = space.stash().map(|(node, name, tensor)| records::Stashed {
            node,
            name: name.into(),
            tensor: record(tensor),
        });
        let snapshot = records::Snapshot { session, explicit, variables: variables.collect(), stash: stash.collect() };
        self.last_id += 1;
        batch.put(IDS, &SNAPSHOT_IDS.to_owned(), &self.last_id);
        batch.put(SNAPSHOTS, &self.last_id, &snapshot);
        self.last_id
    }
}

/// `owner` says in errors whose tensors these are.
pub(super) fn to_space(store: &Arc<Store>, snapshot: records::Snapshot, owner: &str) -> Result<Space> {
    let mut space = Space::default();
    let tensor = |record, name: &str| Tensor::from_record(store, record, format!("tensor {name} of {owner}"));
    for records::Variable { node, index, name, tensor: record, of_state } in snapshot.variables {
        let key = Key { node, index };
        let tensor =
            record.map(|record| tensor(record, &name.clone().unwrap_or_else(|| key.to_string()))).transpose()?;
        space.insert(Variable { key, name, tensor, of_state })?;
    }
    for records::Stashed { node, name, tensor: record } in snapshot.stash {
        let tensor = tensor(record, &format!("({node}, {name}) in the stash"))?;
        space.store(node, name, tensor);
    }
    Ok(space)
}
