//! Spaces to and from their snapshot records.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Key, Space, Variable};
use crate::catalog::IdKind;
use crate::checkpoint::tensor_record;
use crate::format::records::{self, Blob};
use crate::store::{Batch, Store};
use crate::{Result, Tensor};

/// Snapshots on their way into a batch. The caller holds the commit lock.
pub(crate) struct Snapshots {
    /// The blobs of tensors that are held in memory, by their identity.
    blobs: HashMap<usize, Blob>,
    last_id: u64,
}

/// Checks the stored tensors of `spaces`, and returns those that are held in memory, each once.
pub(super) fn unwritten<'a>(store: &Store, spaces: impl Iterator<Item = &'a Space> + Clone) -> Result<Vec<Tensor>> {
    Tensor::check(store, spaces.clone().flat_map(Space::tensors))?;
    let in_memory = spaces.flat_map(Space::tensors).filter(|tensor| tensor.stored().is_none());
    Ok(in_memory.map(|tensor| (tensor.identity(), tensor.clone())).collect::<HashMap<_, _>>().into_values().collect())
}

impl Snapshots {
    /// Takes the blobs that the [`unwritten`] tensors were stored as.
    pub fn new(store: &Store, tensors: &[Tensor], blobs: Vec<Blob>) -> Result<Self> {
        let last_id = store.db.read(|view| view.last_id(IdKind::Snapshot))?;
        Ok(Snapshots { blobs: tensors.iter().map(Tensor::identity).zip(blobs).collect(), last_id })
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
        batch.put_last_id(IdKind::Snapshot, self.last_id);
        batch.put_snapshot(self.last_id, &snapshot);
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
