//! The rule for a spike, which the guard and a replay share.

use std::collections::VecDeque;

/// Nothing is a spike until so many values have been seen.
const LEAST_VALUES: usize = 20;
/// The spread is at least this share of the median, or a very steady curve would have a spike at any change.
const LEAST_SPREAD: f64 = 0.1;

/// A scalar's recent values. Their *spread* is the distance from their median to their highest.
///
/// A standard deviation would not do: a loss has a long tail, and the smaller the batch, the longer.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Spikes {
    recent: VecDeque<f64>,
    window: usize,
    spreads: f64,
}

impl Spikes {
    pub const WINDOW: f64 = 500.0;
    pub const SPREADS: f64 = 5.0;

    pub fn new(window: usize, spreads: f64) -> Self {
        Spikes { recent: VecDeque::new(), window, spreads }
    }

    /// Takes a value. If it lies more than the allowed spreads above the highest recent one, says by how many.
    pub fn take(&mut self, value: f64) -> Option<f64> {
        if !value.is_finite() {
            return None;
        }
        let leap = self.leap(value).filter(|leap| *leap > self.spreads);
        self.recent.push_back(value);
        if self.recent.len() > self.window {
            self.recent.pop_front();
        }
        leap
    }

    fn leap(&self, value: f64) -> Option<f64> {
        // Nearly every value is passed after a look at a few others.
        if self.recent.len() < LEAST_VALUES.min(self.window) || self.recent.iter().rev().any(|old| *old >= value) {
            return None;
        }
        let mut sorted = Vec::from(self.recent.clone());
        sorted.sort_unstable_by(f64::total_cmp);
        let (median, highest) = (*sorted.get(sorted.len() / 2)?, *sorted.last()?);
        let spread = (highest - median).max(LEAST_SPREAD * median.abs());
        (spread > 0.0).then(|| (value - highest) / spread)
    }
}
