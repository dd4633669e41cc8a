//! A commit of several ranks' states, or of shards, in two collective calls.
//!
//! First every rank hashes its tensors, and rank 0 deals each missing chunk to one rank that has it.
//! So what the ranks have in common is written once, with nothing declared. Then each writes and syncs
//! its chunks, and rank 0 commits all their records in one entry.

use std::collections::HashSet;

use indexmap::IndexMap;
use rkyv::{Archive, Deserialize, Serialize};

use super::group::Group;
use super::replicas::Samples;
use crate::checkpoint::{HashedState, Manifest, NewTensor, StateTensor};
use crate::format::records::{Blob, Hash, Node};
use crate::memory::Counters;
use crate::store::{Batch, Handover, Source, Store};
use crate::{Error, Result};

/// What a rank opens a commit with. One that has declared replicas sends their samples first.
#[derive(Archive, Serialize, Deserialize)]
pub(super) enum Report {
    Samples(Samples),
    State(HashedState),
}

#[derive(Archive, Serialize, Deserialize, Clone)]
pub(super) enum Order {
    /// Which of its replicas to take only a share of. Every rank then sends its state.
    Share(Vec<bool>),
    /// The chunks to write.
    Write(Vec<Hash>),
}

impl Report {
    pub fn samples(&self) -> Option<&Samples> {
        if let Report::Samples(samples) = self { Some(samples) } else { None }
    }
}

impl Group {
    /// Writes every rank's chunks. On rank 0, `check` may refuse the commit first, and `record` then makes it.
    pub fn commit(
        &self,
        (store, counters): (&Store, &Counters),
        step: u64,
        (values, tensors): (Vec<Node>, &[StateTensor<'_>]),
        check: impl Fn() -> Result<()>,
        record: impl FnOnce(Manifest<NewTensor<'_>>, Batch) -> Result<()>,
    ) -> Result<()> {
        let sources: Vec<(&dyn Source, usize)> = tensors.iter().map(StateTensor::with_width).collect();
        let (blobs, size) = (store.blobs.hash(&sources), self.size() as usize);
        let (mut manifest, mut batch) = (None, Batch::default());
        let assigned = loop {
            let own = blobs.clone().map(|blobs| Report::State(HashedState::new(values.clone(), tensors, blobs)));
            let decide = |reports: Vec<Report>| {
                let states = reports.into_iter().map(|it| if let Report::State(it) = it { Some(it) } else { None });
                // Another rank has declared replicas that this one has not.
                let Some(states) = states.collect::<Option<Vec<_>>>() else {
                    return Ok(vec![Order::Share(Vec::new()); size]);
                };
                check()?;
                let lacking = store.blobs.lacking(states.iter().flat_map(HashedState::blobs), &mut batch)?;
                let dealt = deal(&states, lacking);
                manifest = Some(Manifest::of_all(states)?);
                Ok(dealt.into_iter().map(Order::Write).collect())
            };
            if let Order::Write(assigned) = self.collective(committing(step)).deal(own, decide, drop)? {
                break assigned.into_iter().collect();
            }
        };

        let written = counters.plan_write(store, &sources).and_then(|(plan, _charge)| {
            batch.extend(store.blobs.write_assigned(&sources, blobs?, assigned, plan)?);
            let given = if self.rank() == 0 { Batch::default() } else { std::mem::take(&mut batch) };
            store.blobs.hand_over(given).map(|written| (self.rank(), written))
        });
        // It goes on past a rank that fails, so that someone answers for the packs of all the others.
        let take_over = |all: Vec<(u32, Handover)>, mut batch: Batch| {
            let outcomes = Vec::from_iter(all.into_iter().map(|(rank, written)| {
                let is_elsewhere = self.folders.as_ref().is_some_and(|folders| folders.add(rank, written.packs()));
                store.blobs.take_over(written, is_elsewhere, &mut batch)
            }));
            outcomes.into_iter().collect::<Result<()>>().map(|()| batch)
        };
        let record =
            |all| manifest.map_or(Ok(()), |manifest| record(manifest, take_over(all, batch)?)).map(|()| vec![(); size]);
        // Dropping a batch unlinks its packs, which matters most when one rank has found the disk full.
        self.collective(committing(step)).deal(written, record, |all| drop(take_over(all, Batch::default())))
    }

    /// Tells the other ranks, which would otherwise wait for this one, that it cannot commit. Returns `error`.
    pub fn refuse_commit(&self, step: u64, error: Error) -> Error {
        let _ = self.collective(committing(step)).agree(Err::<Report, _>(error.clone()), |_| Ok(()));
        error
    }
}

pub(super) fn committing(step: u64) -> String {
    format!("committing step {step}")
}

/// Gives each lacking chunk to the rank with the least to write, among those that have it.
fn deal(states: &[HashedState], lacking: HashSet<Hash>) -> Vec<Vec<Hash>> {
    // Each chunk's length, its first holder, and the others.
    let mut chunks = IndexMap::<Hash, (usize, usize, Vec<usize>)>::with_capacity(lacking.len());
    for (rank, state) in states.iter().enumerate() {
        for (&key, len) in state.blobs().flat_map(Blob::pieces).filter(|(key, _)| lacking.contains(*key)) {
            let (_, first, others) = chunks.entry(key).or_insert((len, rank, Vec::new()));
            others.extend((others.last().unwrap_or(first) != &rank).then_some(rank));
        }
    }
    // The chunks that leave no choice come first, and the replicated ones even the load out.
    let mut chunks = Vec::from_iter(chunks);
    chunks.sort_by_key(|(_, (.., others))| others.len());
    let (mut dealt, mut loads) = (vec![Vec::new(); states.len()], vec![0; states.len()]);
    for (key, (len, first, others)) in chunks {
        // Loads count in whole stripes, so that neighbours stay in one pack and a small state in few.
        let rank = [first].into_iter().chain(others).min_by_key(|&rank| loads[rank] / STRIPE_BYTES).unwrap_or(first);
        dealt[rank].push(key);
        loads[rank] += len;
    }
    dealt
}

const STRIPE_BYTES: usize = 16 << 20;
