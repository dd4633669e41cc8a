//! What a trainer does about its watchpoints outside `record`: it judges scalars, and notices misspelt nodes.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

use super::Trainer;
use crate::catalog::StreamKind;
use crate::debugger::watch::scalars::{ScalarRecord, ScalarWatch};
use crate::debugger::watch::watchpoint::Watchpoints;
use crate::debugger::{Body, Hit, OnHit, TensorRecord, Watchpoint};
use crate::{Result, Warning};

/// How many steps a watchpoint may match nothing before that draws a warning. A validation loss takes a while.
const PATIENCE_STEPS: u64 = 1000;

/// The watchpoints that this handle set and that have matched nothing, with the first and last step that they saw.
type Unmatched = BTreeMap<u64, (Watchpoint, Option<(u64, u64)>)>;

/// It has a lock of its own that is never held for long, so that `log` does not wait for a paused trainer.
#[derive(Default)]
pub(super) struct Alarms {
    pub scalars: ScalarWatch,
    /// The watchpoints that have drawn their warning.
    warned: HashSet<u64>,
    unmatched: Unmatched,
    /// The step at which a scalar's hit has asked for a pause.
    pub pause_at: Option<u64>,
}

impl Alarms {
    /// Follows a change to the watchpoint `id`.
    pub fn update(&mut self, watchpoints: &Watchpoints, id: u64) {
        self.scalars.watchpoints = watchpoints.for_scalars();
        // The recommended set names activations that a model need not have.
        let recommended = |own: &Watchpoint| {
            Watchpoint::recommended().iter().any(|it| it.condition == own.condition && it.nodes == own.nodes)
        };
        match watchpoints.set.get(&id).filter(|own| !own.nodes.is_empty() && !recommended(own)) {
            Some(watchpoint) => self.unmatched.insert(id, (watchpoint.clone(), None)),
            None => self.unmatched.remove(&id),
        };
    }

    /// Notes that a tensor or a scalar has been judged.
    pub fn saw(&mut self, record: &TensorRecord) {
        note_match(&mut self.unmatched, record);
    }
}

fn note_match(unmatched: &mut Unmatched, record: &TensorRecord) {
    unmatched.retain(|_, (watchpoint, steps)| {
        steps.get_or_insert((record.step, record.step)).1 = record.step;
        !watchpoint.selects(record)
    });
}

impl Trainer {
    /// Judges the scalars that were just logged.
    pub fn judge_scalars<N: AsRef<str>>(&self, step: u64, values: &[(N, f64)]) -> Result<()> {
        if self.follower_rank().is_some() {
            self.try_live(|live| self.adopt_changes(live));
        }
        let (mut alarms, mut hits) = (self.alarms.lock(), Vec::new());
        let Alarms { scalars, unmatched, .. } = &mut *alarms;
        if scalars.watchpoints.set.is_empty() {
            return Ok(());
        }
        for (name, value) in values {
            let (found, record) = scalars.take(self.recordings.history.store.db.rank(), name.as_ref(), step, *value);
            note_match(unmatched, record);
            hits.extend(found);
        }
        if hits.is_empty() {
            return Ok(());
        }
        let watchpoints = scalars.watchpoints.clone();
        drop(alarms);
        let steered = self.try_live(|live| live.goal.is_some()).unwrap_or(false);
        if self.act_on(hits, &watchpoints, steered)? {
            self.alarms.lock().pause_at = Some(step);
        }
        Ok(())
    }

    /// Stores hits, warns and sets the stop flag. Returns whether the trainer should pause.
    pub(super) fn act_on(&self, hits: Vec<Hit>, watchpoints: &Watchpoints, steered: bool) -> Result<bool> {
        let mut pause = steered && !hits.is_empty();
        for hit in hits {
            if let Some(watchpoint) = watchpoints.set.get(&hit.watchpoint).filter(|_| hit.is_evidence()) {
                self.stop.fetch_or(watchpoint.on_hit == OnHit::Stop && !steered, Relaxed);
                pause |= watchpoint.on_hit == OnHit::Pause;
                if self.alarms.lock().warned.insert(hit.watchpoint) {
                    self.warnings.push(Warning::Hit { watchpoint: watchpoint.clone(), hit: hit.clone() });
                }
            }
            self.stream(StreamKind::WatchpointHit).rank(hit.rank).note(hit.step, Body::Hit(hit))?;
        }
        Ok(pause)
    }

    /// Whether a scalar's hit has asked for a pause that no step under way will make.
    pub fn pause_due(&self) -> bool {
        let asked = self.recordings.history.store.db.check_process().is_ok() && self.alarms.lock().pause_at.is_some();
        asked && self.try_live(|live| !live.in_step).unwrap_or(false)
    }

    /// Warns of the watchpoints that have matched nothing for long, or at all when the run is `closing`.
    pub fn warn_of_unmatched(&self, closing: bool) {
        let due = |_: &u64, (_, steps): &mut (_, Option<(u64, u64)>)| {
            steps.is_some_and(|(first, last)| closing || last.saturating_sub(first) >= PATIENCE_STEPS)
        };
        let due: Vec<_> = self.alarms.lock().unmatched.extract_if(.., due).collect();
        // It is usual to log on rank 0 alone.
        for (id, (watchpoint, _)) in due.into_iter().filter(|_| self.follower_rank().is_none()) {
            // An earlier attempt or another rank may have logged it.
            let stored = self.stored_scalars(0).unwrap_or_default();
            if !stored.iter().any(|(scalar, _)| watchpoint.selects(&scalar.0)) {
                self.warnings.push(Warning::Unmatched { id, watchpoint });
            }
        }
    }

    /// The run's scalars that are not gauges, each with its value at `step`.
    pub(super) fn stored_scalars(&self, step: u64) -> Result<Vec<(ScalarRecord, Option<f64>)>> {
        let (history, mut scalars) = (&self.recordings.history, Vec::new());
        for (name, rank) in history.all_scalar_names()? {
            let series = history.series(None, rank, &name, step..=step)?;
            scalars.extend((!series.gauge).then(|| (ScalarRecord::new(name, rank), series.values.first().copied())));
        }
        Ok(scalars)
    }
}
