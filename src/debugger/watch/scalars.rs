//! Judges scalars against watchpoints, in a replay and as the trainer logs them.

use std::collections::HashMap;

use super::condition::Rule;
use super::judge::judge;
use super::spike::Spikes;
use super::watchpoint::Watchpoints;
use crate::DType;
use crate::debugger::{ErrorCode, Hit, TensorRecord};
use crate::tensor::Stats;

/// After how many non-finite steps in a row a scalar that was finite counts as staying so.
const LASTING_STEPS: usize = 3;
/// The same for one that has only ever been NaN. A gradient scaler can need 17 steps to find its first scale.
const LASTING_STEPS_FROM_START: usize = 20;

impl Watchpoints {
    /// Those that apply to scalars: the ones for overflow and spikes, and any that names its nodes.
    pub(crate) fn for_scalars(&self) -> Watchpoints {
        let mut some = self.clone();
        some.set.retain(|_, watchpoint| {
            matches!(watchpoint.condition.kind.rule, Rule::NonFinite | Rule::Spike) || !watchpoint.nodes.is_empty()
        });
        some
    }
}

/// A scalar, as a tensor of one element, and its recent values for each watchpoint that looks for spikes.
pub(crate) struct ScalarRecord(pub TensorRecord, HashMap<u64, Spikes>);

impl ScalarRecord {
    pub fn new(name: String, rank: u32) -> Self {
        ScalarRecord(
            TensorRecord {
                step: 0,
                rank,
                name,
                slot: 0,
                op: "Scalar".into(),
                dtype: DType::F64,
                shape: Vec::new(),
                stats: Stats::default(),
                hash: 0,
                overflowed: false,
                values: None,
                measured: Vec::new(),
            },
            HashMap::new(),
        )
    }

    /// Takes a value, and returns the hits on it.
    pub fn judge(&mut self, watchpoints: &Watchpoints, step: u64, value: f64) -> Vec<Hit> {
        (self.0.step, self.0.stats) = (step, Stats::of_number(value));
        // The statistics of one number answer every test that can apply to a scalar.
        let mut hits =
            judge(watchpoints, &self.0, None, |_| Ok(Err(ErrorCode::NOT_RECORDED)), drop).unwrap_or_default();
        for (&id, watchpoint) in
            watchpoints.set.iter().filter(|(_, it)| it.condition.kind.rule == Rule::Spike && it.selects(&self.0))
        {
            let setting = |name| watchpoint.condition.get(name).unwrap_or_default();
            let spikes =
                self.1.entry(id).or_insert_with(|| Spikes::new(setting("window") as usize, setting("spreads_gt")));
            if let leap @ Some(_) = spikes.take(value) {
                let (rank, name, error_code) = (self.0.rank, self.0.name.clone(), ErrorCode::default());
                hits.push(Hit { step, rank, name, slot: 0, watchpoint: id, value: leap, error_code });
            }
        }
        hits
    }
}

/// The live trainer's view of its scalars.
///
/// A watchpoint that names a scalar judges each value. One for overflow that names no nodes waits until the scalar
/// has stayed non-finite, since healthy runs log a passing infinity, such as a gradient's norm under a scaler.
#[derive(Default)]
pub(crate) struct ScalarWatch {
    pub watchpoints: Watchpoints,
    traces: HashMap<String, Trace>,
}

struct Trace {
    record: ScalarRecord,
    was_finite: bool,
    /// At how many steps in a row it has been non-finite.
    streak: usize,
    /// The hits of this streak that count only if it lasts.
    held: Vec<Hit>,
}

impl ScalarWatch {
    /// Forgets the values that a resume has cut off.
    pub fn reset(&mut self) {
        self.traces.clear();
    }

    /// Returns the hits that this value makes count, which may be of earlier steps, and the scalar's record.
    pub fn take(&mut self, rank: u32, name: &str, step: u64, value: f64) -> (Vec<Hit>, &TensorRecord) {
        if !self.traces.contains_key(name) {
            let record = ScalarRecord::new(name.into(), rank);
            self.traces.insert(name.into(), Trace { record, was_finite: false, streak: 0, held: Vec::new() });
        }
        let trace = self.traces.get_mut(name).expect("it was just inserted");
        let repeated = trace.streak > 0 && trace.record.0.step == step;
        let (named, unnamed): (Vec<_>, Vec<_>) = (trace.record.judge(&self.watchpoints, step, value).into_iter())
            .partition(|hit| !self.watchpoints.set[&hit.watchpoint].nodes.is_empty());
        // A scalar that starts out infinite, such as the best loss so far, has not turned bad.
        if value.is_finite() || !(trace.was_finite || value.is_nan()) {
            (trace.was_finite, trace.streak) = (trace.was_finite || value.is_finite(), 0);
            trace.held.clear();
        } else if !repeated {
            trace.streak += 1;
            trace.held.extend(unnamed);
        }
        let lasts = trace.streak >= if trace.was_finite { LASTING_STEPS } else { LASTING_STEPS_FROM_START };
        let mut hits = if lasts { std::mem::take(&mut trace.held) } else { Vec::new() };
        hits.extend(named);
        (hits, &trace.record.0)
    }
}
