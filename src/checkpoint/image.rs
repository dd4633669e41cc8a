//! A snapshot as it is stored, whether in a row or in a bundle.

use crate::catalog::SnapshotRow;
use crate::format::records::{self, Blob, ChunkRef, Contents, Skeleton};
use crate::store::{CHUNK_BYTES, Store};
use crate::{Error, Result};

/// The records of a snapshot's variables and stash, and where their tensors' bytes are.
pub(crate) struct Image {
    pub snapshot: records::Snapshot,
    /// The chunks of all tensors, one tensor after the other.
    pub chunks: Chunks,
    /// Set if it is a bundle.
    contents: Option<Contents>,
}

pub(crate) struct Chunks(std::vec::IntoIter<ChunkRef>);

impl From<Vec<ChunkRef>> for Chunks {
    fn from(chunks: Vec<ChunkRef>) -> Self {
        Chunks(chunks.into_iter())
    }
}

impl Chunks {
    /// Takes those of the next tensor.
    pub fn of(&mut self, tensor: &records::Tensor) -> Vec<ChunkRef> {
        self.0.by_ref().take(tensor.data.len.div_ceil(CHUNK_BYTES as u64) as usize).collect()
    }
}

impl Image {
    /// `skeleton` is the blob in the row of the checkpoint that it is the base of, if that is wanted too.
    pub fn read(store: &Store, id: u64, skeleton: Option<&Blob>) -> Result<Self> {
        let row = store.db.read(|view| {
            let row = view.snapshot(id)?;
            if let Some(SnapshotRow::Inline(snapshot)) = &row {
                store.blobs.hold_rows(view, snapshot.blobs().chain(skeleton))?;
            }
            Ok(row)
        })?;
        match row.ok_or_else(|| Error::Removed { path: store.db.root().to_owned() })? {
            SnapshotRow::Inline(snapshot) => {
                let chunks = Vec::from_iter(snapshot.blobs().flat_map(Blob::rows));
                Ok(Image { snapshot, chunks: chunks.into(), contents: None })
            }
            SnapshotRow::Bundled(records::Space { session, explicit, bundle, .. }) => {
                let contents = store.blobs.contents(&bundle)?;
                let ((variables, stash), chunks) = (store.blobs.read_space(&contents)?, store.blobs.kept(&contents)?);
                let snapshot = records::Snapshot { session, explicit, variables, stash };
                Ok(Image { snapshot, chunks: chunks.into(), contents: Some(contents) })
            }
        }
    }

    /// The skeleton of the checkpoint that it is the base of, whose row has `blob`.
    pub fn skeleton(&self, store: &Store, blob: &Blob) -> Result<Skeleton> {
        match &self.contents {
            Some(contents) => store.blobs.read_skeleton(contents),
            None => Ok(store.blobs.read_record::<Skeleton>(&blob.rows())?.owned()),
        }
    }
}
