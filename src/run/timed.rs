//! Moves whole scalars in and out, for imports and exports.

use std::collections::BTreeMap;

use super::{Run, Timeline};
use crate::debugger::{self, Point, Spans};
use crate::{Result, Warning};

impl Run {
    /// Stores the scalars in one write, and then gives the warnings.
    pub(crate) fn add_scalars(
        &self,
        scalars: &BTreeMap<String, Vec<Point>>,
        warnings: impl Iterator<Item = Warning>,
    ) -> Result<()> {
        self.core.history.import(scalars)?;
        warnings.for_each(|warning| self.core.warnings.push(warning));
        Ok(())
    }
}

impl Timeline<'_> {
    pub(crate) fn timed_scalars(&self, name: &str) -> Result<Vec<Point>> {
        self.core.store.flush()?;
        self.core.store.read(|view| debugger::timed(view, &Spans::read(view, self.attempt)?, name, self.rank))
    }
}
