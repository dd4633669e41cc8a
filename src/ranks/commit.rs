//! A commit of several ranks' states, or of shards, in two collective calls.
//!
//! First every rank hashes its tensors, and rank 0 deals each missing chunk to one rank that has it.
//! So what the ranks have in common is written once, with nothing declared. Then each writes and syncs
//! its chunks, and rank 0 commits all their records in one entry.

use std::collections::{HashMap, HashSet};

use super::group::Group;
use crate::checkpoint::{HashedState, Manifest, NewTensor, StateTensor};
use crate::format::records::{Blob, Hash, Node};
use crate::memory::Counters;
use crate::store::{Batch, Handover, Source, Store};
use crate::{Error, Result};

impl Group {
    /// Writes every rank's chunks. On rank 0, `check` may refuse the commit first, and `record` then makes it.
    pub fn commit(
        &self,
        (store, counters): (&Store, &Counters),
        step: u64,
        (values, tensors): (Vec<Node>, &[StateTensor<'_>]),
        check: impl FnOnce() -> Result<()>,
        record: impl FnOnce(Manifest<NewTensor<'_>>, Batch) -> Result<()>,
    ) -> Result<()> {
        let sources: Vec<(&dyn Source, usize)> = tensors.iter().map(StateTensor::with_width).collect();
        let (blobs, rank, mut manifest) = (store.blobs.hash(&sources), self.rank() as usize, None);
        let mut batch = Batch::default();
        let own = blobs.clone().map(|blobs| HashedState::new(values, tensors, blobs));
        let mut dealt: Vec<Vec<Hash>> = self.collective(committing(step)).agree(own, |states| {
            check()?;
            manifest = Some(Manifest::of_all(&states)?);
            Ok(deal(&states, store.blobs.lacking(states.iter().flat_map(HashedState::blobs), &mut batch)?))
        })?;

        let assigned = dealt.get_mut(rank).map(std::mem::take).unwrap_or_default().into_iter().collect();
        let written = counters.plan_write(store, &sources).and_then(|(plan, _charge)| {
            batch.extend(store.blobs.write_assigned(&sources, blobs?, assigned, plan)?);
            if rank == 0 { Ok(Handover::default()) } else { store.blobs.hand_over(std::mem::take(&mut batch)) }
        });
        // It goes on past a rank that fails, so that the batch answers for the packs of all the others.
        let take_over = |all: Vec<Handover>, mut batch: Batch| {
            let outcomes: Vec<_> = all.into_iter().map(|written| store.blobs.take_over(written, &mut batch)).collect();
            outcomes.into_iter().collect::<Result<()>>().map(|()| batch)
        };
        let record = |all| manifest.map_or(Ok(()), |manifest| record(manifest, take_over(all, batch)?));
        // Dropping a batch unlinks its packs, which matters most when one rank has found the disk full.
        self.collective(committing(step)).agree_or(written, record, |all| drop(take_over(all, Batch::default())))
    }

    /// Tells the other ranks, which would otherwise wait for this one, that it cannot commit. Returns `error`.
    pub fn refuse_commit(&self, step: u64, error: Error) -> Error {
        let _ = self.collective(committing(step)).agree(Err::<HashedState, _>(error.clone()), |_| Ok(()));
        error
    }
}

fn committing(step: u64) -> String {
    format!("committing step {step}")
}

/// Gives each lacking chunk to the rank with the least to write, among those that have it.
fn deal(states: &[HashedState], lacking: HashSet<Hash>) -> Vec<Vec<Hash>> {
    let mut holders = HashMap::<Hash, Vec<usize>>::new();
    let mut in_order = Vec::new();
    for (rank, state) in states.iter().enumerate() {
        for (&key, len) in state.blobs().flat_map(Blob::pieces).filter(|(key, _)| lacking.contains(*key)) {
            let ranks = holders.entry(key).or_default();
            in_order.extend(ranks.is_empty().then_some((key, len)));
            ranks.extend((ranks.last() != Some(&rank)).then_some(rank));
        }
    }
    // The chunks that leave no choice come first, and the replicated ones even the load out.
    in_order.sort_by_key(|(key, _)| holders[key].len());
    let (mut dealt, mut loads) = (vec![Vec::new(); states.len()], vec![0; states.len()]);
    for (key, len) in in_order {
        // Loads count in whole stripes, so that neighbours stay in one pack and a small state in few.
        let rank = holders[&key].iter().copied().min_by_key(|&rank| loads[rank] / STRIPE_BYTES).unwrap_or(0);
        dealt[rank].push(key);
        loads[rank] += len;
    }
    dealt
}

const STRIPE_BYTES: usize = 16 << 20;
