//! Applies a writer's retention after each commit.

use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::retention::{Listing, Retention};
use crate::debugger::Health;
use crate::history::History;
use crate::store::{Batch, Scope, Sweep};
use crate::{Result, Warning};

/// A sweep reads the rows of all kept checkpoints, so it waits until one in so many of them has gone.
const SWEEP_ONE_IN: usize = 16;

pub(crate) struct Pruner {
    pub retention: Retention,
    state: Mutex<Pruning>,
}

#[derive(Default)]
struct Pruning {
    listing: Listing,
    /// How many checkpoints were removed or replaced since the last sweep.
    unswept: usize,
    /// Gives the space of the last sweep's packs back, which takes a file system about 0.1 s for each GB.
    freeing: Option<JoinHandle<()>>,
    warned_of_failure: bool,
    warned_of_best: bool,
}

impl Pruner {
    pub fn new(retention: Retention) -> Self {
        Pruner { retention, state: Mutex::default() }
    }

    pub fn keep_at_least(&self, count: u64) {
        self.state.lock().listing.least = count;
    }

    /// Notes that a commit has replaced a checkpoint, whose data a sweep may then free.
    pub fn note_replaced(&self) {
        self.state.lock().unswept += 1;
    }

    /// Waits until the disk has the room that the last sweep made.
    pub fn await_room(&self) {
        let freeing = self.state.lock().freeing.take();
        freeing.into_iter().for_each(|thread| _ = thread.join());
    }

    /// The caller holds the commit lock. A failure leaves more than was asked, so it only warns.
    pub fn prune(&self, history: &Arc<History>, health: &Health, closing: bool) {
        self.await_room();
        let state = &mut *self.state.lock();
        if let Err(cause) = crate::interruptible(|| false, || self.try_prune(state, history, health, closing)) {
            // The failure may have come before the removals or after them.
            let least = std::mem::take(&mut state.listing).least;
            state.listing.least = least;
            if !std::mem::replace(&mut state.warned_of_failure, true) {
                history.warnings.push(Warning::NotPruned { cause });
            }
        }
    }

    fn try_prune(&self, state: &mut Pruning, history: &Arc<History>, health: &Health, closing: bool) -> Result<()> {
        let (retention, store, listing) = (&self.retention, &history.store, &mut state.listing);
        if *retention == Retention::default() && state.unswept == 0 {
            return Ok(());
        }
        let (doomed, mut batch) = (retention.unwanted(history, health, listing)?, Batch::default());
        if let Some((name, _)) = &retention.best
            && (!doomed.is_empty() || (closing && !listing.steps.is_empty()))
        {
            // Once a checkpoint has a score it stays, so one look is enough for the warning.
            let is_first = !std::mem::replace(&mut state.warned_of_best, true);
            // Closing also brings the stored search up to date.
            let is_unscored = (is_first || closing) && retention.best_in(history, listing)?.is_none();
            if is_first && is_unscored {
                history.warnings.push(Warning::NoBest { name: name.clone(), logged: history.scalar_names(None, 0)? });
            }
            batch.put_best_so_far(listing.best.as_ref());
        }
        doomed.iter().for_each(|row| batch.remove_row(row));
        state.unswept += doomed.len();
        let due = state.unswept > 0 && (closing || state.unswept * SWEEP_ONE_IN >= listing.steps.len());
        listing.remove(&doomed);
        if !due {
            return store.blobs.sweep(&Sweep::default(), batch);
        }
        let (dead, sweep) = store.db.read(|view| {
            let mut reach = view.reach(view.tensor_roots()?.into_iter().filter(|row| !doomed.contains(row)))?;
            store.blobs.add_pinned(&mut reach.needs);
            let dead = Vec::from_iter(view.snapshot_rows()?.filter(|row| !reach.rows.contains(row)));
            Ok((dead, Sweep::plan(view, reach.needs, Scope::Tensors)?))
        })?;
        dead.iter().for_each(|row| batch.remove_row(row));
        let sweep = if store.db.dir().remote.is_some() { sweep.compacting_rarely(store.db.dir()) } else { sweep };
        let sweep = store.blobs.measure(sweep)?;
        let held = sweep.hold_large(store.db.dir());
        store.blobs.sweep(&sweep, batch)?;
        if !held.is_empty() && !closing {
            // If there is no thread to be had, they are dropped here.
            state.freeing = std::thread::Builder::new().name("lastgood-free".into()).spawn(|| drop(held)).ok();
        }
        state.unswept = 0;
        Ok(())
    }
}
