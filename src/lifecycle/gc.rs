//! Explicit removal of what a run no longer needs.

use std::collections::HashSet;
use std::sync::Arc;

use super::retention::{Listing, Retention};
use crate::catalog::{CheckpointInfo, Referent, Row, Spans, StreamKind};
use crate::debugger::Health;
use crate::history::{History, cut_media, cut_scalars, empty_block};
use crate::store::{Batch, Scope, Sweep, View};
use crate::{Error, Result};

/// What [`Run::gc`](crate::Run::gc) may remove, besides data that nothing refers to.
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
    /// The checkpoints, scalars, media and events that resumes have cut off.
    pub abandoned: bool,
    /// The events of every stream's earlier epochs, except the watchpoints.
    pub old_epochs: bool,
    /// The values of recorded tensors. Their statistics stay.
    pub values: bool,
    /// Only plans, which also works on a live run.
    pub dry_run: bool,
}

/// What [`Run::gc`](crate::Run::gc) removed, or would remove.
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

impl Gc {
    pub(crate) fn run(&self, history: &Arc<History>) -> Result<GcPlan> {
        let store = &history.store;
        let all = store.db.read(|view| view.checkpoints(None))?;
        self.retention.check_scored(history, &all)?;
        let unwanted = self.retention.unwanted(history, &Health::default(), &mut Listing::default())?;
        let make_plan = || {
            let (plan, batch, sweep) = store.db.read(|view| self.plan(view, unwanted.clone()))?;
            store.blobs.measure(sweep).map(|sweep| (plan, batch, sweep))
        };
        let (mut plan, mut batch, mut sweep) = make_plan()?;
        plan.bytes = sweep.freed_bytes(store.db.dir());
        if !self.dry_run {
            // Even the entry that removes things needs room.
            while let Err(error) = store.blobs.sweep(&sweep, batch) {
                (_, batch, sweep) = make_plan()?;
                if !matches!(error, Error::DiskFull { .. }) || !store.blobs.make_room(&sweep) {
                    return Err(error);
                }
            }
        }
        if self.abandoned {
            // After the sweep, since it needs room.
            let spans = store.db.read(|view| Spans::read(view, None))?;
            plan.scalars += cut_scalars(store, &spans, self.dry_run)?;
            if !self.dry_run {
                cut_media(store, &spans)?;
            }
        }
        if !self.dry_run {
            store.db.compact_journal()?;
        }
        Ok(plan)
    }

    fn plan(&self, view: View<'_>, mut doomed: HashSet<Row>) -> Result<(GcPlan, Batch, Sweep)> {
        let (mut plan, mut batch, spans) = (GcPlan::default(), Batch::default(), Spans::read(view, None)?);
        if self.abandoned {
            let current: HashSet<_> = view.checkpoints(None)?.iter().map(CheckpointInfo::key).collect();
            doomed
                .extend(view.checkpoint_keys()?.into_iter().filter(|key| !current.contains(key)).map(Row::Checkpoint));
            for row in view.all_scalar_rows()?.into_iter().filter(|row| !spans.contains(row.key.1, row.min_step)) {
                plan.scalars += row.count;
                doomed.insert(row.row());
            }
            doomed.extend(
                view.media_rows()?.iter().filter(|it| !spans.contains(it.key.1, it.steps().0)).map(|it| it.row()),
            );
        }
        plan.checkpoints = view.checkpoint_keys()?;
        plan.checkpoints.retain(|key| doomed.contains(&Row::Checkpoint(*key)));
        doomed.iter().for_each(|row| batch.remove_row(row));
        plan.events = self.drop_events(view, &spans, &mut doomed, &mut batch)?;

        let is_value = |row: &Row| self.values && matches!(row, Row::Values(_));
        let (values, roots): (Vec<_>, Vec<_>) = view.roots()?.into_iter().partition(is_value);
        for row in &values {
            view.targets(row, |target| {
                plan.value_bytes += if let Referent::Blob(blob, _) = target { blob.len } else { 0 }
            })?;
        }
        let reach = view.reach(roots.into_iter().filter(|row| !doomed.contains(row)))?;
        let dead = view.snapshot_rows()?.chain(view.page_rows()?).filter(|row| !reach.rows.contains(row));
        dead.for_each(|row| batch.remove_row(&row));
        Ok((plan, batch, Sweep::plan(view, reach.needs, Scope::All)?))
    }

    /// Drops whole blocks, and adds them to `doomed`. Returns how many events go.
    fn drop_events(&self, view: View<'_>, spans: &Spans, doomed: &mut HashSet<Row>, batch: &mut Batch) -> Result<u64> {
        let mut dropped = 0;
        for &kind in StreamKind::ALL.iter().filter(|&&kind| kind != StreamKind::Watchpoint) {
            // Backwards, so that each partition's tail comes first.
            let mut tail = None;
            for row in view.event_blocks(kind).rev() {
                let (key @ (partition, first), block) = row.map(|(key, block)| (key, block.owned()))?;
                let is_tail = tail.is_none_or(|(seen, _)| seen != partition);
                if is_tail {
                    tail = Some((partition, first.epoch));
                }
                let old = self.old_epochs && tail != Some((partition, first.epoch));
                if old || (self.abandoned && block.count > 0 && !spans.may_hold(&block)) {
                    dropped += u64::from(block.count);
                    batch.remove_row(&Row::Events(kind, key));
                    doomed.insert(Row::Events(kind, key));
                    if is_tail {
                        // Positions never rewind.
                        batch.put_events(kind, (partition, first.after(block.count)), &empty_block());
                    }
                }
            }
        }
        Ok(dropped)
    }
}
