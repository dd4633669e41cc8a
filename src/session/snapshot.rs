//! Spaces to and from their snapshots.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Key, Space, Variable};
use crate::catalog::{IdKind, SnapshotRow};
use crate::checkpoint::{Image, NewParts, tensor_record};
use crate::format::codec;
use crate::format::records::{self, Blob, ChunkRef, PackContent, Skeleton};
use crate::store::{Batch, BundleWriter, Store};
use crate::{Result, Tensor};

/// No setting makes a row of more than this, since every reader holds all rows in memory.
const MAX_INLINE_BYTES: usize = 16 << 20;
/// Roughly what a variable takes in rows, apart from its tensor's bytes.
const VARIABLE_BYTES: u64 = 64;

/// Snapshots on their way into a batch. The caller holds the commit lock.
pub(crate) struct Snapshots<'a> {
    store: &'a Store,
    /// Whether they are rows, and not bundles.
    inline: bool,
    /// The chunks of the tensors that were written for them, by their identity.
    written: HashMap<usize, Vec<ChunkRef>>,
    last_id: u64,
}

/// How many more bytes snapshots of `spaces` could hold and still be rows. `None` if they are too large already.
pub(super) fn inline_room<'a>(store: &Store, spaces: impl Iterator<Item = &'a Space>) -> Option<u64> {
    let limit = store.blobs.options().inline_limit.min(MAX_INLINE_BYTES) as u64;
    let mut sizes = spaces.flat_map(|space| {
        let records = (space.variables().count() + space.stash().len()) as u64 * VARIABLE_BYTES;
        space.tensors().map(Tensor::size).chain([records])
    });
    sizes.try_fold(limit, u64::checked_sub)
}

/// Checks the stored tensors of `spaces`, and returns those that must be written, each once.
///
/// A snapshot that is a row has all its chunks in rows, and a bundle has all in packs.
pub(super) fn unwritten<'a>(
    store: &Store,
    spaces: impl Iterator<Item = &'a Space> + Clone,
    inline: bool,
) -> Result<Vec<Tensor>> {
    Tensor::check(store, spaces.clone().flat_map(Space::tensors))?;
    let is_stored = |it: &Tensor| it.stored().is_some_and(|(chunks, _)| chunks.iter().all(|it| it.is_row() == inline));
    let tensors = spaces.flat_map(Space::tensors).filter(|tensor| !is_stored(tensor));
    Ok(tensors.map(|tensor| (tensor.identity(), tensor.clone())).collect::<HashMap<_, _>>().into_values().collect())
}

impl<'a> Snapshots<'a> {
    /// Takes the chunks that the [`unwritten`] tensors were stored as.
    pub fn new(store: &'a Store, (tensors, inline): (&[Tensor], bool), chunks: Vec<Vec<ChunkRef>>) -> Result<Self> {
        let last_id = store.db.read(|view| view.last_id(IdKind::Snapshot))?;
        Ok(Snapshots { store, inline, written: tensors.iter().map(Tensor::identity).zip(chunks).collect(), last_id })
    }

    /// Adds a snapshot of a space whose tensors are stored, with a checkpoint's skeleton and parts if it is the base of one.
    ///
    /// Returns its id, and the skeleton's blob for the checkpoint's row.
    pub fn add(
        &mut self,
        (session, space): (u64, &Space),
        explicit: bool,
        state: Option<(Skeleton, Option<NewParts>)>,
        batch: &mut Batch,
    ) -> Result<(u64, Blob)> {
        let (skeleton, parts) = state.unzip();
        let record = |tensor: &Tensor| tensor_record(tensor.dtype(), tensor.shape(), Blob::of(self.chunks(tensor)));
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
        let (row, skeleton) = if self.inline {
            let (variables, stash) = (variables.collect(), stash.collect());
            let skeleton = skeleton.map(|skeleton| batch.attach(PackContent::Tensors, &codec::encode(&skeleton)));
            (SnapshotRow::Inline(records::Snapshot { session, explicit, variables, stash }), skeleton)
        } else {
            let chunks = || space.tensors().flat_map(|tensor| self.chunks(tensor));
            // One that borrows no tensor borrows nothing, so its pack can be read, and removed, on its own.
            let borrows = chunks().next().is_none() || !chunks().all(|chunk| batch.holds(chunk));
            let mut bundle = BundleWriter::new(self.store.db.dir(), batch, PackContent::Tensors)
                .sharing(borrows.then_some(&self.store.blobs));
            chunks().try_for_each(|chunk| bundle.keep(*chunk))?;
            parts.flatten().map_or(Ok(()), |parts| parts.write(&mut bundle))?;
            let only_state = space.stash().len() == 0 && space.variables().all(|variable| variable.of_state);
            let bundle = bundle.finish_space(variables, stash, skeleton)?;
            (SnapshotRow::Bundled(records::Space { session, explicit, only_state, bundle }), None)
        };
        self.last_id += 1;
        batch.put_last_id(IdKind::Snapshot, self.last_id);
        batch.put_snapshot(self.last_id, &row);
        Ok((self.last_id, skeleton.unwrap_or_default()))
    }

    fn chunks<'b>(&'b self, tensor: &'b Tensor) -> &'b [ChunkRef] {
        let written = self.written.get(&tensor.identity()).map(Vec::as_slice);
        written.or(tensor.stored().map(|(chunks, _)| chunks)).unwrap_or_default()
    }
}

/// `owner` says in errors whose tensors these are.
pub(crate) fn to_space(store: &Arc<Store>, image: Image, owner: &str) -> Result<Space> {
    let (mut space, mut chunks) = (Space::default(), image.chunks);
    let mut tensor = |record: records::Tensor, name: &str| {
        Tensor::from_record(store, &record, chunks.of(&record), format!("tensor {name} of {owner}"))
    };
    for records::Variable { node, index, name, tensor: record, of_state } in image.snapshot.variables {
        let key = Key { node, index };
        let tensor =
            record.map(|record| tensor(record, &name.clone().unwrap_or_else(|| key.to_string()))).transpose()?;
        space.insert(Variable { key, name, tensor, of_state })?;
    }
    for records::Stashed { node, name, tensor: record } in image.snapshot.stash {
        let tensor = tensor(record, &format!("({node}, {name}) in the stash"))?;
        space.store(node, name, tensor);
    }
    Ok(space)
}
