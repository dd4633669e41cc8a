//! Judges recorded history offline, in one pass and in bounded memory.

pub(super) mod health;
mod scalar_health;
pub(super) mod stepper;

use std::collections::{BTreeMap, HashMap, HashSet};

use self::health::Streak;
use super::watch::condition::Rule;
use super::watch::judge::{Measure, Outcome, Previous, judge};
use super::watch::scalars::ScalarRecord;
use super::watch::watchpoint::Watchpoints;
use super::{Device, ErrorCode, Hit, Recordings, TensorRecord, Watchpoint};
use crate::memory::Counters;
use crate::tensor::Stats;
use crate::{Result, TensorView};

/// A watchpoint's hits on one tensor or scalar, folded into the first.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FoldedHit {
    /// The first hit.
    pub first: Hit,
    /// The tensor's statistics at that hit.
    pub stats: Stats,
    /// Whether it is a logged scalar, not a recorded tensor.
    pub scalar: bool,
    /// The step of the last hit.
    pub last_step: u64,
    /// At how many steps it was hit.
    pub step_count: u64,
    /// Whether it was non-finite from the first hit to the end. An overflow that passed is folded
    /// apart from one that lasts.
    pub lasting: bool,
    /// Whether it had only ever been infinite at the first hit, as a mask is.
    pub mask: bool,
    /// The first step at which it showed a fault: it was no mask, no overflow that passed, and lacked no data.
    pub fault_step: Option<u64>,
}

/// What a replay found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Replay {
    /// The watchpoints that were judged, by id.
    pub watchpoints: BTreeMap<u64, Watchpoint>,
    /// The ids of those that applied to nothing that was recorded.
    pub unmatched_watchpoints: Vec<u64>,
    /// The hits, by step and then in execution order. A step's scalars follow its tensors.
    pub hits: Vec<FoldedHit>,
    /// How many tensor records were judged.
    pub records: u64,
    /// The step from which the run counts as broken.
    pub first_bad_step: Option<u64>,
    /// The newest checkpoint before that.
    pub last_good: Option<u64>,
}

/// Judges stored records in order.
pub(crate) struct Rejudge {
    pub recordings: Recordings,
    counters: Counters,
    previous: Previous<TensorRecord>,
    unordered: HashSet<u32>,
}

impl Rejudge {
    pub fn new(recordings: Recordings, counters: Counters) -> Result<Self> {
        let devices = recordings.devices()?;
        if devices.values().any(|device| device.backend == Device::UNFINISHED_IMPORT) {
            return Err(crate::Error::Invalid(
                "the run holds only part of a dump; let its import finish, or import it again into a new run".into(),
            ));
        }
        let unordered = devices.into_iter().filter(|(_, device)| device.unordered).map(|(rank, _)| rank).collect();
        Ok(Rejudge { recordings, counters, previous: Previous::default(), unordered })
    }

    /// Judges one step's records on their own.
    pub fn step(&mut self, watchpoints: &Watchpoints, records: &[TensorRecord]) -> Result<Vec<Hit>> {
        self.previous = Previous::default();
        if let Some(before) = records.first().and_then(|record| record.step.checked_sub(1)) {
            let compared = records.iter().filter(|record| watchpoints.compare(record)).map(TensorRecord::identity);
            for record in self.recordings.latest_of(compared.collect(), before)? {
                self.previous.note(&record, true, || Ok(record.clone()))?;
            }
        }
        let mut hits = Vec::new();
        for record in records {
            hits.extend(self.judge(watchpoints, record)?);
        }
        let mut seen = HashSet::new();
        hits.retain(|hit| seen.insert((hit.rank, hit.name.clone(), hit.slot, hit.watchpoint)));
        Ok(hits)
    }

    fn judge(&mut self, watchpoints: &Watchpoints, record: &TensorRecord) -> Result<Vec<Hit>> {
        let compares = watchpoints.compare(record);
        let previous = compares.then(|| self.previous.of(record)).flatten();
        let mut hits = judge(watchpoints, record, previous, |measure| self.measure(measure, record, previous), drop)?;
        for hit in hits
            .iter_mut()
            .filter(|hit| hit.error_code.contains(ErrorCode::NO_PREVIOUS) && self.unordered.contains(&hit.rank))
        {
            hit.error_code.0 |= ErrorCode::NO_HISTORY.0;
        }
        if compares {
            self.previous.note(record, true, || Ok(record.clone()))?;
        }
        Ok(hits)
    }

    fn measure(&self, measure: Measure, record: &TensorRecord, previous: Option<&TensorRecord>) -> Result<Outcome> {
        let needed = [Some(record), previous.filter(|_| measure.needs_previous())];
        let tensors = needed
            .into_iter()
            .flatten()
            .map(|record| self.recordings.values(record))
            .collect::<Result<Option<Vec<_>>>>()?;
        let Some(tensors) = tensors else { return Ok(Err(ErrorCode::NOT_RECORDED)) };
        let Ok(_charge) = self.counters.charge(tensors.iter().map(|tensor| tensor.size()).sum()) else {
            return Ok(Err(ErrorCode::TOO_LARGE));
        };
        let bytes = match tensors.iter().map(|tensor| tensor.to_bytes()).collect::<Result<Vec<_>>>() {
            Err(crate::Error::Removed { .. }) => return Ok(Err(ErrorCode::NOT_RECORDED)),
            other => other?,
        };
        let view = |index: usize| TensorView::from_bytes(tensors[index].dtype(), tensors[index].shape(), &bytes[index]);
        Ok(Ok(measure.of(&view(0)?, &view(tensors.len() - 1)?)))
    }
}

/// Folds hits as they come. Each has a number, which gives their order.
#[derive(Default)]
struct Folder {
    traces: HashMap<((u32, u32, String), bool), Trace>,
    count: u64,
}

#[derive(Default)]
struct Trace {
    streak: Streak,
    /// The hits within the present non-finite streak, and all others.
    open: Vec<(u64, FoldedHit)>,
    closed: Vec<(u64, FoldedHit)>,
}

impl Folder {
    fn add(&mut self, record: &TensorRecord, scalar: bool, hits: Vec<Hit>) {
        let trace = self.traces.entry((record.identity(), scalar)).or_default();
        trace.streak.note(record.step, record.stats.is_finite(), record.stats.nan > 0);
        if trace.open.first().is_some_and(|(_, hit)| !trace.streak.covers(hit.first.step)) {
            std::mem::take(&mut trace.open).into_iter().for_each(|hit| fold(&mut trace.closed, hit));
        }
        for first in hits {
            self.count += 1;
            let (last_step, stats, mask) = (first.step, record.stats, trace.streak.is_mask());
            let fault_step = (first.is_evidence() && stats.is_finite()).then_some(last_step);
            let hit = FoldedHit { first, stats, scalar, last_step, step_count: 1, lasting: false, mask, fault_step };
            fold(if record.stats.is_finite() { &mut trace.closed } else { &mut trace.open }, (self.count, hit));
        }
    }

    fn finish(self) -> (Vec<FoldedHit>, Option<u64>) {
        let broken = self.traces.values().filter_map(|trace| trace.streak.since()).min();
        let mut hits = Vec::new();
        for Trace { streak, open, closed } in self.traces.into_values() {
            let lasting = streak.since().is_some();
            let open = open.into_iter().map(|(number, hit)| {
                let fault_step = (lasting && hit.first.is_evidence()).then_some(hit.first.step);
                (number, FoldedHit { lasting, fault_step, ..hit })
            });
            hits.extend(open.chain(closed));
        }
        hits.sort_by_key(|(number, hit)| (hit.first.step, *number));
        (hits.into_iter().map(|(_, hit)| hit).collect(), broken)
    }
}

fn fold(folded: &mut Vec<(u64, FoldedHit)>, (number, new): (u64, FoldedHit)) {
    let key = |hit: &FoldedHit| (hit.first.watchpoint, hit.first.is_evidence());
    match folded.iter_mut().find(|(_, old)| key(old) == key(&new)) {
        Some((_, old)) => {
            old.step_count += new.step_count - u64::from(new.first.step == old.last_step);
            (old.last_step, old.fault_step) = (new.last_step, old.fault_step.or(new.fault_step));
        }
        None => folded.push((number, new)),
    }
}

/// Judges `given`; or, if there are none, looks for NaNs and infinities. It leaves `last_good` unset.
pub(crate) fn replay(recordings: &Recordings, counters: Counters, given: &[Watchpoint]) -> Result<Replay> {
    let mut watchpoints = Watchpoints::default();
    let defaults = if given.is_empty() { vec!["tensor_overflow".parse()?] } else { Vec::new() };
    (1..)
        .zip(given.iter().chain(&defaults))
        .for_each(|(id, watchpoint)| watchpoints.apply(id, Some(watchpoint.clone())));
    let mut unmatched: Vec<u64> = watchpoints.set.keys().copied().collect();
    let (mut rejudge, mut folder, mut records) = (Rejudge::new(recordings.clone(), counters)?, Folder::default(), 0);
    for record in recordings.tensors(0..=u64::MAX)? {
        let record = record?;
        unmatched.retain(|id| !watchpoints.set[id].selects(&record));
        folder.add(&record, false, rejudge.judge(&watchpoints, &record)?);
        records += 1;
    }

    let for_scalars = watchpoints.for_scalars();
    for (name, rank) in recordings.history.all_scalar_names()? {
        let series = recordings.history.series(recordings.attempt, rank, &name, 0..=u64::MAX)?;
        let mut scalar = ScalarRecord::new(name, rank);
        unmatched.retain(|id| {
            series.gauge || !for_scalars.set.get(id).is_some_and(|watchpoint| watchpoint.selects(&scalar.0))
        });
        let judges_finite =
            for_scalars.set.values().any(|it| it.condition.kind.rule != Rule::NonFinite && it.selects(&scalar.0));
        let mut was_finite = false;
        for (&step, value) in series.steps.iter().zip(&series.values).filter(|_| !series.gauge) {
            // One finite value after another can neither overflow nor end an overflow.
            if std::mem::replace(&mut was_finite, value.is_finite()) && value.is_finite() && !judges_finite {
                continue;
            }
            let hits = scalar.judge(&for_scalars, step, *value);
            folder.add(&scalar.0, true, hits);
        }
    }

    let (hits, broken) = folder.finish();
    let first_hit = hits.iter().find(|hit| !given.is_empty() && hit.first.is_evidence()).map(|hit| hit.first.step);
    let first_bad_step = broken.into_iter().chain(first_hit).min();
    Ok(Replay {
        watchpoints: watchpoints.set,
        unmatched_watchpoints: unmatched,
        hits,
        records,
        first_bad_step,
        last_good: None,
    })
}
