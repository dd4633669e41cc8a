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

    /// Whether a call of `log` may have to wait for the transport, as it never does on rank 0.
    pub fn waits_for_rank_0(&self) -> bool {
        self.core.store.db.rank() > 0 && self.core.store.db.check_process().is_ok() && self.core.history.is_backlogged()
    }

    /// Logs values that no list of scalars shows.
    pub fn log_own(&self, step: u64, values: &[(String, f64)]) -> Result<()> {
        self.core.history.log_own(step, values)
    }

    /// Notes the machine's load at the step that training has reached.
    pub fn log_machine(&self, values: Vec<(String, f64)>) -> Result<()> {
        self.core.history.log_machine(values)
    }

    /// Adds a map's entries to the config of every attempt. On other ranks than 0 it does nothing.
    pub fn add_to_config(&self, settings: Value) -> Result<()> {
        let db = &self.core.store.db;
        if db.rank() == 0 { db.write(self.core.history.add_to_config(settings)?) } else { Ok(()) }
    }
}

#[doc(hidden)]
impl Timeline<'_> {
    /// The values within `steps` that [`Run::log_own`] was given for a name.
    pub fn own_values(&self, name: &str, steps: RangeInclusive<u64>) -> Result<Vec<f64>> {
        self.core.history.own_values(self.attempt, self.rank, name, steps)
    }

    /// The measures of the machine's load, each with the name under which it is read as a scalar.
    pub fn machine_names(&self) -> Result<Vec<(String, String)>> {
        let names = self.core.history.machine_names(self.attempt, self.rank)?;
        Ok(names.into_iter().map(|name| (name[crate::history::MACHINE.len()..].into(), name)).collect())
    }

    /// A scalar's steps and values, each with its time in milliseconds since 1970.
    pub fn scalars_with_times(&self, name: &str) -> Result<Vec<(u64, f64, u64)>> {
        Ok(self.timed_scalars(name)?.into_iter().map(|it| (it.step, it.value, it.time_ms)).collect())
    }

    /// The lowest step that may have been logged since `mark` was given out, and the next mark. The first is 0.
    pub fn logged_since(&self, mark: u64) -> Result<(u64, u64)> {
        self.core.history.logged_since(self.rank, mark)
    }
}
