//! Judges tensors as the live trainer records them, and keeps the values that will be wanted.

use std::collections::HashSet;

use crate::debugger::watch::judge::{Measure, Outcome, Previous, judge};
use crate::debugger::watch::watchpoint::Watchpoints;
use crate::debugger::{ErrorCode, Hit, Recording, TensorRecord};
use crate::history::History;
use crate::memory::{Charge, Counters};
use crate::{Result, TensorView};

/// How much a process keeps of values that nobody asked for, since a NaN soon trips every tensor.
/// The tensor that passes the budget is still kept whole.
pub(crate) const UNASKED_VALUE_BYTES: u64 = 256 << 20;

/// A weight at the step before, with its values if the memory limit had room.
type Held = (TensorRecord, Option<(Vec<u8>, Charge)>);

#[derive(Default)]
pub(crate) struct TensorWatch {
    previous: Previous<Held>,
    /// The watchpoints and tensors that have been hit at all, and at this step.
    tripped: HashSet<(u64, (u32, u32, String))>,
    tripped_now: HashSet<(u64, (u32, u32, String))>,
    tripped_bytes: u64,
    /// How much more to keep of this step's values, for a debugger that will stop at it.
    pub viewing_bytes: u64,
}

impl TensorWatch {
    pub fn start_step(&mut self) {
        self.tripped_now.clear();
    }

    pub fn take(
        &mut self,
        history: &History,
        counters: &Counters,
        watchpoints: &Watchpoints,
        recording: Recording<'_>,
    ) -> Result<(TensorRecord, Vec<Hit>)> {
        let record = &recording.record;
        let compared = watchpoints.compare(record);
        let held = compared.then(|| self.previous.of(record)).flatten();
        let mut measured = Vec::new();
        let note = |outcome| {
            if !measured.contains(&outcome) {
                measured.push(outcome);
            }
        };
        let mut hits =
            judge(watchpoints, record, held.map(|(old, _)| old), |wanted| measure(wanted, &recording, held), note)?;
        hits.retain(|hit| self.tripped_now.insert((hit.watchpoint, record.identity())));

        let newly_tripped = hits
            .iter()
            .filter(|hit| hit.is_evidence() && self.tripped.insert((hit.watchpoint, record.identity())))
            .count()
            > 0;
        let mut keep = recording.keep_values;
        if !keep && newly_tripped && self.tripped_bytes < UNASKED_VALUE_BYTES {
            (keep, self.tripped_bytes) = (true, self.tripped_bytes + recording.size());
        }
        if !keep && recording.size() <= self.viewing_bytes && self.viewing_bytes > 0 {
            (keep, self.viewing_bytes) = (true, self.viewing_bytes - recording.size());
        }
        let values = keep.then(|| history.keep_values(record.step, &recording.bytes()?)).transpose()?;
        if compared {
            self.previous.note(record, false, || {
                let charge = counters.charge(recording.size()).ok();
                let copy = charge.map(|charge| recording.bytes().map(|bytes| (bytes.into_owned(), charge)));
                Ok((record.clone(), copy.transpose()?))
            })?;
        } else {
            self.previous.forget(record);
        }
        Ok((TensorRecord { values, measured, ..recording.record }, hits))
    }
}

fn measure(measure: Measure, recording: &Recording<'_>, held: Option<&Held>) -> Result<Outcome> {
    let bytes = recording.bytes()?;
    let current = TensorView::from_bytes(recording.record.dtype, &recording.record.shape, &bytes)?;
    Ok(match held.filter(|_| measure.needs_previous()) {
        Some((old, Some((bytes, _)))) => {
            Ok(measure.of(&current, &TensorView::from_bytes(old.dtype, &old.shape, bytes)?))
        }
        Some((_, None)) => Err(ErrorCode::TOO_LARGE),
        None => Ok(measure.of(&current, &current)),
    })
}
