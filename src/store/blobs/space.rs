//! The parts of a snapshot's bundle. Its lists are cut into pieces, so that an unchanged piece is stored once.

use super::BlobStore;
use super::bundle::BundleWriter;
use crate::Result;
use crate::format::records::{Blob, Bundle, Contents, Skeleton, Snapshot, Stashed, Tensor, Variable};

/// Pieces of a `Vec<Variable>`, and of a `Vec<Stashed>`.
const VARIABLES: &str = "variables";
const STASH: &str = "stash";
/// A `Skeleton` without its `values`, and pieces of those.
const SKELETON: &str = "skeleton";
const VALUES: &str = "values";
const PIECE_TENSORS: usize = 256;
const PIECE_NODES: usize = 2048;

impl Snapshot {
    /// The blobs of its tensors, in the order in which a bundle lists their chunks.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        let of_variables = self.variables.iter().filter_map(|variable| variable.tensor.as_ref());
        of_variables.chain(self.stash.iter().map(|stashed| &stashed.tensor)).map(|tensor| &tensor.data)
    }
}

impl BundleWriter<'_> {
    /// Finishes the bundle of a snapshot, whose tensors' chunks it has been given to keep.
    pub fn finish_space(
        mut self,
        variables: impl Iterator<Item = Variable>,
        stash: impl Iterator<Item = Stashed>,
        skeleton: Option<Skeleton>,
    ) -> Result<Bundle> {
        // Without the chunks, these pieces stay the same while the tensors' values change.
        let bare = |tensor: Tensor| Tensor { data: Blob { len: tensor.data.len, chunks: Vec::new() }, ..tensor };
        self.add_list(VARIABLES, PIECE_TENSORS, variables.map(|it| Variable { tensor: it.tensor.map(bare), ..it }))?;
        self.add_list(STASH, PIECE_TENSORS, stash.map(|it| Stashed { tensor: bare(it.tensor), ..it }))?;
        if let Some(mut skeleton) = skeleton {
            self.add_list(VALUES, PIECE_NODES, std::mem::take(&mut skeleton.values).into_iter())?;
            self.add(SKELETON, &skeleton)?;
        }
        self.finish()
    }
}

impl BlobStore {
    /// The variables and the stash in a snapshot's bundle. Their blobs have lengths, and no chunks.
    pub fn read_space(&self, contents: &Contents) -> Result<(Vec<Variable>, Vec<Stashed>)> {
        Ok((self.read_list(contents, VARIABLES)?, self.read_list(contents, STASH)?))
    }

    pub fn read_skeleton(&self, contents: &Contents) -> Result<Skeleton> {
        let part = contents.parts.iter().find(|(name, _)| name == SKELETON);
        let (_, chunks) = part.ok_or_else(|| self.db.malformed("a checkpoint has no values"))?;
        Ok(Skeleton { values: self.read_list(contents, VALUES)?, ..self.read_record::<Skeleton>(chunks)?.owned() })
    }
}
