//! What a set of checkpoints keeps alive.

use std::collections::HashSet;

use crate::Result;
use crate::storage::View;
use crate::storage::records::Hash;
use crate::storage::tables::{CHECKPOINTS, SESSIONS, SNAPSHOTS};

/// A checkpoint's attempt and step.
pub(super) type CheckpointKey = (u32, u64);

#[derive(Default)]
pub(super) struct References {
    /// The chunks of the kept checkpoints and snapshots.
    pub chunks: HashSet<Hash>,
    /// The snapshots that nothing refers to.
    pub dead_snapshots: HashSet<u64>,
}

impl References {
    /// Follows the `kept` checkpoints and the snapshots that were asked for, and with `live`, the live sessions.
    pub fn of(view: View<'_>, kept: impl Fn(CheckpointKey) -> bool, live: bool) -> Result<Self> {
        let (mut references, mut snapshots) = (References::default(), HashSet::new());
        if live {
            snapshots.extend(view.all(SESSIONS)?.iter().filter_map(|(_, session)| session.snapshot));
        }
        for row in view.range(CHECKPOINTS, ..) {
            let (key, checkpoint) = row?;
            if kept(key) {
                references.chunks.extend(checkpoint.skeleton.chunks.iter());
                snapshots.extend(
                    checkpoint.sessions.iter().filter_map(|session| Some(session.snapshot.as_ref()?.to_native())),
                );
            }
        }
        for row in view.range(SNAPSHOTS, ..) {
            let (id, snapshot) = row?;
            if snapshot.explicit || snapshots.contains(&id) {
                let variables = snapshot.variables.iter().filter_map(|variable| variable.tensor.as_ref());
                let tensors = variables.chain(snapshot.stash.iter().map(|entry| &entry.tensor));
                references.chunks.extend(tensors.flat_map(|tensor| tensor.data.chunks.iter()));
            } else {
                references.dead_snapshots.insert(id);
            }
        }
        Ok(references)
    }
}

/// The chunks that a resume from this checkpoint needs.
pub(super) fn chunks_of(view: View<'_>, key: CheckpointKey) -> Result<Vec<Hash>> {
    let Some(checkpoint) = view.get(CHECKPOINTS, &key)?.map(|record| record.owned()) else { return Ok(Vec::new()) };
    let mut chunks = checkpoint.skeleton.chunks;
    for id in checkpoint.sessions.iter().filter_map(|session| session.snapshot) {
        let Some(snapshot) = view.get(SNAPSHOTS, &id)? else { continue };
        let variables = snapshot.variables.iter().filter_map(|variable| variable.tensor.as_ref());
        let tensors = variables.chain(snapshot.stash.iter().map(|entry| &entry.tensor));
        chunks.extend(tensors.flat_map(|tensor| tensor.data.chunks.iter()));
    }
    Ok(chunks)
}
