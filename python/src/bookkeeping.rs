//! What the package keeps in a run for its own features.

use std::sync::Arc;

use lastgood::Run;
use pyo3::prelude::*;

use crate::arguments::timeline;
use crate::call::blocking;
use crate::value::{from_node, to_node};

#[pyclass(frozen, module = "lastgood._native")]
pub struct Books(pub Arc<Run>);

#[pymethods]
impl Books {
    fn note<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        blocking(py, || self.0.note(name))?.map(|value| to_node(py, &value)).transpose()
    }

    fn set_note(&self, py: Python<'_>, name: &str, value: Bound<'_, PyAny>) -> PyResult<()> {
        let value = from_node(&value)?;
        blocking(py, || self.0.set_note(name, &value))
    }

    fn stop_comparing(&self, py: Python<'_>) {
        py.detach(|| self.0.stop_comparing());
    }

    fn log(&self, py: Python<'_>, step: u64, values: Vec<(String, f64)>) -> PyResult<()> {
        blocking(py, || self.0.log_own(step, &values))
    }

    fn log_machine(&self, py: Python<'_>, values: Vec<(String, f64)>) -> PyResult<()> {
        blocking(py, || self.0.log_machine(values))
    }

    fn machine_names(&self, py: Python<'_>, attempt: Option<u32>, rank: u32) -> PyResult<Vec<(String, String)>> {
        blocking(py, || timeline(&self.0, attempt)?.rank(rank).machine_names())
    }

    fn add_to_config(&self, py: Python<'_>, settings: Bound<'_, PyAny>) -> PyResult<()> {
        let settings = from_node(&settings)?;
        blocking(py, || self.0.add_to_config(settings))
    }

    fn keep_at_least(&self, py: Python<'_>, count: u64) {
        py.detach(|| self.0.keep_at_least(count));
    }

    /// The last `count` values within some steps.
    fn last(
        &self,
        py: Python<'_>,
        name: &str,
        count: usize,
        steps: (u64, u64),
        rank: u32,
        attempt: Option<u32>,
    ) -> PyResult<Vec<f64>> {
        let mut values = blocking(py, || timeline(&self.0, attempt)?.rank(rank).own_values(name, steps.0..=steps.1))?;
        Ok(values.split_off(values.len().saturating_sub(count)))
    }
}

#[pyclass(module = "lastgood._native")]
pub struct Spikes(lastgood::debugger::Spikes);

#[pymethods]
impl Spikes {
    #[classattr]
    const WINDOW: usize = lastgood::debugger::Spikes::WINDOW as usize;
    #[classattr]
    const SPREADS: f64 = lastgood::debugger::Spikes::SPREADS;

    #[new]
    fn new(window: usize, spreads: f64) -> Self {
        Spikes(lastgood::debugger::Spikes::new(window, spreads))
    }

    fn take(&mut self, value: f64) -> Option<f64> {
        self.0.take(value)
    }
}
