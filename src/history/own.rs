//! Series that lastgood keeps for itself, such as the place of each step's batch.
//!
//! They are stored as gauges under a prefix, so they follow the timeline and take a byte or two a value. No list of
//! names shows them.

use std::ops::RangeInclusive;

use super::{History, Series};
use crate::{Error, Result};

const PREFIX: &str = "\0lastgood/";

pub(super) fn is_own(name: &str) -> bool {
    name.starts_with(PREFIX)
}

impl History {
    pub fn log_own(&self, step: u64, values: &[(String, f64)]) -> Result<()> {
        self.log(step, &Vec::from_iter(values.iter().map(|(name, value)| (format!("{PREFIX}{name}"), *value))), true)
    }

    pub fn own_values(
        &self,
        attempt: Option<u32>,
        rank: u32,
        name: &str,
        steps: RangeInclusive<u64>,
    ) -> Result<Vec<f64>> {
        match self.series(attempt, rank, &format!("{PREFIX}{name}"), steps) {
            Err(Error::Unknown { .. }) => Ok(Vec::new()),
            series => series.map(|Series { values, .. }| values),
        }
    }
}
