//! What the Python package and the viewer need for their own features. None of it is part of the stable API.

use std::ops::RangeInclusive;

use super::{Run, Timeline};
use crate::store::Batch;
use crate::{Error, Result, Value};

#[doc(hidden)]
impl Run {
    /// A value that holds for the whole run: no resume cuts it off, and every fork inherits it.
    pub fn note(&self, name: &str) -> Result<Option<Value>> {
        let malformed = || Error::damaged(self.path(), format!("its note {name:?} is malformed"));
        let nodes = self.core.store.db.read(|view| view.note(name))?;
        nodes.map(|nodes| Value::from_nodes(nodes).ok_or_else(malformed)).transpose()
    }

    /// It is durable when this returns. On other ranks than 0 it does nothing.
    pub fn set_note(&self, name: &str, value: &Value) -> Result<()> {
        let mut batch = Batch::default();
        batch.put_note(name, value.to_nodes()?);
        if self.core.store.db.rank() == 0 { self.core.store.db.write(batch) } else { Ok(()) }
    }

    /// Ends this attempt's comparison with the values that the resume cut off.
    pub fn stop_comparing(&self) {
        self.core.history.stop_comparing();
    }

    /// Has retention spare so many of the newest checkpoints, for as long as this handle is open.
    pub fn keep_at_least(&self, count: u64) {
        self.core.pruner.keep_at_least(count);
    }

    /// Logs values that no list of scalars shows.
    pub fn log_own(&self, step: u64, values: &[(String, f64)]) -> Result<()> {
        self.core.history.log_own(step, values)
    }
}

#[doc(hidden)]
impl Timeline<'_> {
    /// The values within `steps` that [`Run::log_own`] was given for a name.
    pub fn own_values(&self, name: &str, steps: RangeInclusive<u64>) -> Result<Vec<f64>> {
        self.core.history.own_values(self.attempt, self.rank, name, steps)
    }

    /// The lowest step that may have been logged since `mark` was given out, and the next mark. The first is 0.
    pub fn logged_since(&self, mark: u64) -> Result<(u64, u64)> {
        self.core.history.logged_since(self.rank, mark)
    }
}
