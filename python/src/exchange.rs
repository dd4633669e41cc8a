//! Imports and exports tensors and scalars in the file formats of other tools.

use std::path::PathBuf;

use lastgood::exchange::{Format, ScalarExport, ScalarImport, TensorExport, TensorImport};
use pyo3::prelude::*;

use crate::arguments::{file_format, timeline};
use crate::call::blocking;
use crate::checkpoint::Checkpoint;
use crate::run::Run;

#[pyclass(frozen, module = "lastgood._native")]
pub struct Exchange(Py<Run>);

#[pymethods]
impl Exchange {
    #[new]
    fn new(run: Py<Run>) -> Self {
        Exchange(run)
    }

    /// Detects a path's file format. When importing, it also looks inside a folder for a model.
    #[staticmethod]
    fn format_of(path: PathBuf, importing: bool) -> Option<&'static str> {
        if importing { Format::of_source(path) } else { Format::of_target(path) }.map(Format::name)
    }

    fn import_tensors(
        &self,
        py: Python<'_>,
        path: PathBuf,
        format: &str,
        step: u64,
        key: Option<&str>,
    ) -> PyResult<()> {
        let format = file_format(format)?;
        blocking(py, || {
            let import = key.into_iter().fold(TensorImport::new().format(format).step(step), TensorImport::key);
            self.0.get().0.import_tensors(path, &import).map(drop)
        })
    }

    #[staticmethod]
    fn export_tensors(
        py: Python<'_>,
        checkpoint: &Checkpoint,
        path: PathBuf,
        format: &str,
        key: Option<&str>,
        max_shard_size: Option<u64>,
    ) -> PyResult<()> {
        let format = file_format(format)?;
        blocking(py, || {
            let export = key.into_iter().fold(TensorExport::new().format(format), TensorExport::key);
            let export = max_shard_size.into_iter().fold(export, TensorExport::max_shard_size);
            checkpoint.0.export_tensors(path, &export).map(drop)
        })
    }

    fn import_scalars(&self, py: Python<'_>, path: PathBuf, format: &str) -> PyResult<()> {
        let format = file_format(format)?;
        blocking(py, || self.0.get().0.import_scalars(path, &ScalarImport::new().format(format)).map(drop))
    }

    fn export_scalars(
        &self,
        py: Python<'_>,
        path: PathBuf,
        format: &str,
        names: Vec<String>,
        attempt: Option<u32>,
        rank: u32,
    ) -> PyResult<()> {
        let format = file_format(format)?;
        blocking(py, || {
            let export = ScalarExport::new().format(format).names(&names);
            timeline(&self.0.get().0, attempt)?.rank(rank).export_scalars(path, &export).map(drop)
        })
    }
}
