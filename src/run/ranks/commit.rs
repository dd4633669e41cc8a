//! A commit of several ranks' states, or of shards, in two rounds.
//!
//! First every rank hashes its tensors, and rank 0 deals each missing chunk to one rank that has it.
//! So what the ranks have in common is written once, with nothing declared. Then each writes and syncs
//! its chunks, and rank 0 commits all their records in one entry.

use std::collections::{HashMap, HashSet};

use super::layout::{Layout, Manifest};
use crate::run::Core;
use crate::run::commit::Capture;
use crate::session::{StateTensor, StateTensors};
use crate::storage::records::{Blob, Hash};
use crate::storage::{Batch, Share, Source};
use crate::{Error, Result};

impl Core {
    pub(in crate::run) fn write_together(&self, capture: Capture, tensors: &[StateTensor<'_>]) -> Result<()> {
        let (rank, doing) = (self.group().rank() as usize, committing(capture.step));
        let sources: Vec<(&dyn Source, usize)> = tensors.iter().map(StateTensor::with_width).collect();
        let blobs = self.store.hash_blobs(&sources);
        let manifest = blobs.clone().map(|blobs| Manifest::new(&capture.values, tensors, blobs));

        let mut layout = Layout::default();
        let mut dealt: Vec<Vec<Hash>> = self.round(&doing).agree(manifest, |manifests| {
            self.check_step(capture.step)?;
            layout = Layout::of(&manifests)?;
            let lacking = self.store.lacking(layout.variables.iter().map(|(_, tensor)| &tensor.data))?;
            Ok(deal(&manifests, lacking))
        })?;

        let assigned = dealt.get_mut(rank).map(std::mem::take).unwrap_or_default().into_iter().collect();
        let mut batch = Batch::default();
        let share = self.counters.plan_write(&self.store, &sources).and_then(|(plan, _charge)| {
            batch = self.store.write_assigned(&sources, blobs?, assigned, plan)?;
            if rank == 0 { Ok(Share::default()) } else { self.store.hand_over(std::mem::take(&mut batch)) }
        });
        let record = |shares| {
            self.take_over(shares, &mut batch)?;
            self.record_commit(capture, StateTensors::Written(layout.variables), layout.skeleton, batch)
        };
        // Dropping a batch unlinks its packs, which matters most when one rank has found the disk full.
        self.round(doing).agree_or(share, record, |shares| drop(self.take_over(shares, &mut Batch::default())))
    }

    /// Tells the other ranks, which would otherwise wait for this one, that it cannot commit. Returns `error`.
    pub(in crate::run) fn refuse_commit(&self, step: u64, error: Error) -> Error {
        let _ = self.round(committing(step)).agree(Err::<Manifest, _>(error.clone()), |_| Ok(()));
        error
    }

    /// Goes on past a share that fails, so that `batch` answers for the packs of all the others.
    fn take_over(&self, shares: Vec<Share>, batch: &mut Batch) -> Result<()> {
        let outcomes: Vec<_> = shares.into_iter().map(|share| self.store.take_over(share, batch)).collect();
        outcomes.into_iter().collect()
    }
}

fn committing(step: u64) -> String {
    format!("committing step {step}")
}

/// Gives each lacking chunk to the rank with the least to write, among those that have it.
fn deal(manifests: &[Manifest], lacking: HashSet<Hash>) -> Vec<Vec<Hash>> {
    let mut holders = HashMap::<Hash, Vec<usize>>::new();
    let mut in_order = Vec::new();
    for (rank, manifest) in manifests.iter().enumerate() {
        for (&key, len) in manifest.blobs().flat_map(Blob::pieces).filter(|(key, _)| lacking.contains(*key)) {
            let ranks = holders.entry(key).or_default();
            in_order.extend(ranks.is_empty().then_some((key, len)));
            ranks.extend((ranks.last() != Some(&rank)).then_some(rank));
        }
    }
    // The chunks that leave no choice come first, and the replicated ones even the load out.
    in_order.sort_by_key(|(key, _)| holders[key].len());
    let (mut dealt, mut loads) = (vec![Vec::new(); manifests.len()], vec![0; manifests.len()]);
    for (key, len) in in_order {
        // Loads count in whole turns, so that neighbours stay in one pack and a small state in few.
        let rank = holders[&key].iter().copied().min_by_key(|&rank| loads[rank] / TURN_BYTES).unwrap_or(0);
        dealt[rank].push(key);
        loads[rank] += len;
    }
    dealt
}

const TURN_BYTES: usize = 16 << 20;
