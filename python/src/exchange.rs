//! Tensors and scalars, to and from the files of other tools.

use std::path::PathBuf;

use lastgood::exchange::{ScalarFormat, TensorExport, TensorFormat, TensorImport, export_scalars, import_scalars};
use pyo3::prelude::*;

use crate::call::{blocking, invalid};
use crate::checkpoint::Checkpoint;
use crate::run::Run;

const TENSORS: [(&str, TensorFormat); 3] =
    [("safetensors", TensorFormat::Safetensors), ("npy", TensorFormat::Npy), ("npz", TensorFormat::Npz)];
const SCALARS: [(&str, ScalarFormat); 3] =
    [("tensorboard", ScalarFormat::TensorBoard), ("csv", ScalarFormat::Csv), ("jsonl", ScalarFormat::JsonLines)];

#[pyclass(frozen, module = "lastgood._native")]
pub struct Exchange(Py<Run>);

#[pymethods]
impl Exchange {
    #[new]
    fn new(run: Py<Run>) -> Self {
        Exchange(run)
    }

    /// Only an import looks for a model in a folder.
    #[staticmethod]
    fn format_of(path: PathBuf, importing: bool) -> Option<&'static str> {
        let tensors = TensorFormat::of(&path).filter(|_| importing || !path.is_dir());
        name_of(&TENSORS, tensors).or_else(|| name_of(&SCALARS, ScalarFormat::of(&path)))
    }

    fn import_tensors(
        &self,
        py: Python<'_>,
        path: PathBuf,
        format: &str,
        step: u64,
        key: Option<&str>,
    ) -> PyResult<()> {
        let format = named(&TENSORS, format)?;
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
        max_shard_bytes: Option<u64>,
    ) -> PyResult<()> {
        let format = named(&TENSORS, format)?;
        blocking(py, || {
            let export = key.into_iter().fold(TensorExport::new().format(format), TensorExport::key);
            let export = max_shard_bytes.into_iter().fold(export, TensorExport::max_shard_bytes);
            checkpoint.0.export_tensors(path, &export).map(drop)
        })
    }

    fn import_scalars(&self, py: Python<'_>, path: PathBuf, format: &str) -> PyResult<()> {
        let format = named(&SCALARS, format)?;
        blocking(py, || import_scalars(&self.0.get().0, &path, format).map(drop))
    }

    fn export_scalars(
        &self,
        py: Python<'_>,
        path: PathBuf,
        format: &str,
        names: Vec<String>,
        attempt: Option<u32>,
    ) -> PyResult<()> {
        let format = named(&SCALARS, format)?;
        blocking(py, || export_scalars(&self.0.get().timeline(attempt)?, &path, format, &names).map(drop))
    }
}

fn name_of<F: PartialEq>(formats: &[(&'static str, F)], format: Option<F>) -> Option<&'static str> {
    formats.iter().find(|(_, known)| Some(known) == format.as_ref()).map(|(name, _)| *name)
}

fn named<F: Copy>(formats: &[(&str, F)], name: &str) -> PyResult<F> {
    let found = formats.iter().find(|(known, _)| *known == name);
    found.map(|(_, format)| *format).ok_or_else(|| invalid(format!("there is no format {name:?}")))
}
