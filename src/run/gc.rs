//! Explicit removal of what a run no longer needs.

use std::collections::HashSet;
use std::path::Path;

use super::references::References;
use super::retention::keys_of;
use super::timeline::checkpoints;
use super::{Retention, Run};
use crate::debugger::{Spans, StreamKind, cut_scalars};
use crate::storage::records::{Events, Hash, PackContent};
use crate::storage::tables::{CHECKPOINTS, CHUNKS, DATASETS, PAGES, SNAPSHOTS};
use crate::storage::{Batch, Sweep, View};
use crate::{Error, Result};

/// What [`Run::gc`] may remove, besides data that nothing refers to.
///
/// ```
/// let mut gc = lastgood::Gc::default();
/// gc.retention = lastgood::Retention::new().keep_last(3);
/// gc.dry_run = true;
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Gc {
    /// The timeline's checkpoints that this does not keep.
    pub retention: Retention,
    /// The checkpoints, scalars and events that resumes have cut off.
    pub abandoned: bool,
    /// The events of every stream's earlier epochs, except the watchpoints.
    pub old_epochs: bool,
    /// The values of recorded tensors. Their statistics stay.
    pub values: bool,
    /// Only plans, which also works on a live run.
    pub dry_run: bool,
}

/// What [`Run::gc`] removed, or would remove.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GcPlan {
    /// Checkpoints, as attempt and step.
    pub checkpoints: Vec<(u32, u64)>,
    /// How many logged values.
    pub scalars: u64,
    /// How many events.
    pub events: u64,
    /// The bytes of recorded values.
    pub value_bytes: u64,
    /// The bytes of packs that are freed, unless a fork shares them. A shard in another folder is left there.
    pub bytes: u64,
}

impl Run {
    /// Removes what `gc` allows from the run at `path`, and compacts it. The run must not be live.
    ///
    /// It refuses a [`Retention::keep_best`] whose scalar has no value at any checkpoint's step.
    pub fn gc(path: impl AsRef<Path>, gc: &Gc) -> Result<GcPlan> {
        gc.retention.check()?;
        let run = if gc.dry_run { Run::open_readonly(path)? } else { Run::open_existing(path.as_ref())? };
        let store = &run.core.store;
        let all = store.read(|view| checkpoints(view, None))?;
        gc.retention.check_scored(run.timeline(), &all)?;
        let steps = gc.retention.unwanted(run.timeline(), &all)?;
        let make_plan = || store.read(|view| plan(view, gc, keys_of(view, &steps)?));
        let (mut plan, mut batch, mut sweep) = make_plan()?;
        plan.bytes = sweep.freed_bytes(store.dir());
        if !gc.dry_run {
            // Even the entry that removes things needs room.
            while let Err(error) = store.sweep(&sweep, batch) {
                (_, batch, sweep) = make_plan()?;
                if !matches!(error, Error::DiskFull { .. }) || !store.make_room(&sweep) {
                    return Err(error);
                }
            }
            store.compact_journal()?;
        }
        run.close().map(|()| plan)
    }
}

fn plan(view: View<'_>, gc: &Gc, mut doomed: HashSet<(u32, u64)>) -> Result<(GcPlan, Batch, Sweep)> {
    let (mut plan, mut batch, spans) = (GcPlan::default(), Batch::default(), Spans::read(view, None)?);
    if gc.abandoned {
        let current: HashSet<_> = checkpoints(view, None)?.iter().map(|info| (info.attempt, info.step)).collect();
        doomed.extend(view.all(CHECKPOINTS)?.into_iter().map(|(key, _)| key).filter(|key| !current.contains(key)));
        plan.scalars = cut_scalars(view, &spans, false, &mut batch)?;
    }
    doomed.iter().for_each(|key| batch.remove(CHECKPOINTS, key));
    let mut references = References::of(view, |key| !doomed.contains(&key), true)?;
    references.dead_snapshots.iter().for_each(|id| batch.remove(SNAPSHOTS, id));
    plan.checkpoints = doomed.into_iter().collect();
    plan.checkpoints.sort_unstable();
    plan.events = drop_events(view, gc, &spans, &mut references.chunks, &mut batch)?;

    let datasets: HashSet<u64> = view.all(DATASETS)?.iter().map(|(_, dataset)| dataset.id).collect();
    for row in view.range(PAGES, ..) {
        let (key, _) = row?;
        if !datasets.contains(&key.0) {
            batch.remove(PAGES, &key);
        }
    }
    if gc.values {
        let values = view.all(CHUNKS)?.into_iter().filter(|(_, chunk)| chunk.content == PackContent::Values);
        plan.value_bytes = values.map(|(_, chunk)| chunk.extent.len()).sum();
    }
    let needed = |content, hash: &Hash| {
        if content == PackContent::Values { !gc.values } else { references.chunks.contains(hash) }
    };
    let sweep = Sweep::plan(view, needed, |_| true, |id| datasets.contains(&id))?;
    Ok((plan, batch, sweep))
}

/// Drops whole blocks, and adds the chunks of the others to `chunks`. Returns how many events go.
fn drop_events(view: View<'_>, gc: &Gc, spans: &Spans, chunks: &mut HashSet<Hash>, batch: &mut Batch) -> Result<u64> {
    let mut dropped = 0;
    for &kind in StreamKind::ALL {
        // Backwards, so that each rank's tail comes first.
        let mut tail = None;
        for row in view.range(kind.table(), ..).rev() {
            let (key @ (rank, epoch, first), block) = row?;
            let block = block.owned();
            let is_tail = tail.is_none_or(|(tail_rank, _)| tail_rank != rank);
            if is_tail {
                tail = Some((rank, epoch));
            }
            let old = gc.old_epochs && tail != Some((rank, epoch));
            let abandoned = gc.abandoned && block.count > 0 && !spans.may_hold(&block);
            if kind != StreamKind::Watchpoint && (old || abandoned) {
                dropped += u64::from(block.count);
                batch.remove(kind.table(), &key);
                if is_tail {
                    // Positions never rewind.
                    batch.put(
                        kind.table(),
                        &(rank, epoch, first + u64::from(block.count)),
                        &crate::debugger::empty_block(),
                    );
                }
            } else if let Events::Spilled(blob) = block.events {
                chunks.extend(blob.chunks);
            }
        }
    }
    Ok(dropped)
}
