//! Series that lastgood keeps for itself, such as the place of each step's batch.
//!
//! They are stored as gauges under a prefix, so they follow the timeline and take a byte or two a value. No list of
//! names shows them.

use std::ops::RangeInclusive;

use super::scalars::write::VALUE_BYTES;
use super::{Addition, History, Series};
use crate::{Error, Result};

const PREFIX: &str = "\0lastgood/";

/// What the names of the machine's load begin with.
pub(crate) const MACHINE: &str = "\0lastgood/machine/";

pub(super) fn is_own(name: &str) -> bool {
    name.starts_with(PREFIX)
}

impl History {
    pub fn log_own(&self, step: u64, values: &[(String, f64)]) -> Result<()> {
        self.log(step, &Vec::from_iter(values.iter().map(|(name, value)| (format!("{PREFIX}{name}"), *value))), true)
    }

    /// Notes the machine's load at the step that training has reached, unless that step has a sample already.
    pub fn log_machine(&self, values: Vec<(String, f64)>) -> Result<()> {
        match self.store.db.rank() {
            0 => self.log_machine_for(0, &values),
            _ => self.relay(size_of_val(&values[..]), Addition::Machine(values)),
        }
    }

    /// It is no training, so it leaves the attempt and the run's status as they are.
    pub(super) fn log_machine_for(&self, rank: u32, values: &[(String, f64)]) -> Result<()> {
        self.store.db.check_writable()?;
        let log = &mut *self.log.lock();
        if log.reached > 0 && log.sampled.insert(rank, log.reached) != Some(log.reached) {
            let values = Vec::from_iter(values.iter().map(|(name, value)| (format!("{MACHINE}{name}"), *value)));
            log.scalars.push((rank, log.attempt), log.reached, &values, true);
            log.waiting_bytes += values.len() * VALUE_BYTES;
        }
        Ok(())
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
