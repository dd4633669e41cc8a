//! The parts of a snapshot's bundle. Its lists are cut into pieces, so that an unchanged piece is stored once.

use super::BlobStore;
use super::bundle::BundleWriter;
use crate::Result;
use crate::format::records::{
    Blob, Bundle, ChunkRef, CommonPart, Contents, Node, RankPart, Skeleton, Snapshot, Stashed, Tensor, Variable,
};

/// Pieces of a `Vec<Variable>`, and of a `Vec<Stashed>`.
const VARIABLES: &str = "variables";
const STASH: &str = "stash";
/// A `Skeleton` without its `values`, and pieces of those.
const SKELETON: &str = "skeleton";
const VALUES: &str = "values";
/// In a checkpoint of several ranks: a `CommonPart`, and a `RankPart` for each rank, in order.
const COMMON: &str = "common";
const RANK: &str = "rank";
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
    pub fn add_parts(&mut self, common: &CommonPart, mut ranks: impl Iterator<Item = RankPart>) -> Result<()> {
        self.add(COMMON, common)?;
        ranks.try_for_each(|rank| self.add(RANK, &rank))
    }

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

impl Contents {
    /// The chunks of each rank's `RankPart`.
    pub(crate) fn into_rank_parts(self) -> Vec<Vec<ChunkRef>> {
        self.parts.into_iter().filter(|(name, _)| name == RANK).map(|(_, chunks)| chunks).collect()
    }
}

impl BlobStore {
    /// The variables and the stash in a snapshot's bundle. Their blobs have lengths, and no chunks.
    pub fn read_space(&self, contents: &Contents) -> Result<(Vec<Variable>, Vec<Stashed>)> {
        Ok((self.read_list(contents, VARIABLES)?, self.read_list(contents, STASH)?))
    }

    /// What all ranks read of a checkpoint that has parts: rank 0's values, and the common part.
    pub fn read_common(&self, contents: &Contents) -> Result<Option<(Vec<Node>, CommonPart)>> {
        let Some((_, chunks)) = contents.parts.iter().find(|(name, _)| name == COMMON) else { return Ok(None) };
        Ok(Some((self.read_list(contents, VALUES)?, self.read_record::<CommonPart>(chunks)?.owned())))
    }

    pub fn read_skeleton(&self, contents: &Contents) -> Result<Skeleton> {
        let part = contents.parts.iter().find(|(name, _)| name == SKELETON);
        let (_, chunks) = part.ok_or_else(|| self.db.malformed("a checkpoint has no values"))?;
        Ok(Skeleton { values: self.read_list(contents, VALUES)?, ..self.read_record::<Skeleton>(chunks)?.owned() })
    }
}
