//! Logs and reads texts, images and the like, and lists runs.

use std::path::PathBuf;
use std::sync::Arc;

use lastgood::{Error, Run};
use lastgood_cli::{fault_json, standings};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::timeline;
use crate::call::{blocking, logging, raise};
use crate::value::to_node;

#[pyclass(frozen, module = "lastgood._native")]
pub struct Media(pub Arc<Run>);

/// A step, a media type, a caption and the bytes.
type Row<'py> = (u64, String, String, Bound<'py, PyBytes>);

#[pymethods]
impl Media {
    #[classattr]
    const MAX_BYTES: usize = lastgood::Media::MAX_BYTES;

    /// With a `shape`, the bytes are pixels.
    #[allow(clippy::too_many_arguments)]
    fn log(
        &self,
        py: Python<'_>,
        step: u64,
        name: &str,
        media_type: &str,
        caption: &str,
        bytes: &[u8],
        shape: Option<[u32; 3]>,
    ) -> PyResult<()> {
        let media =
            shape.map_or_else(|| lastgood::Media::new(media_type, bytes), |it| lastgood::Media::image(it, bytes));
        logging(py, &self.0, || self.0.log_media(step, name, media.with_caption(caption)))
    }

    fn names(&self, py: Python<'_>, attempt: Option<u32>, rank: u32) -> PyResult<Vec<String>> {
        let listed = blocking(py, || timeline(&self.0, attempt)?.rank(rank).media_list())?;
        Ok(listed.chunk_by(|one, next| one.name == next.name).map(|own| own[0].name.clone()).collect())
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        step: Option<u64>,
        attempt: Option<u32>,
        rank: u32,
    ) -> PyResult<Vec<Row<'py>>> {
        let steps = step.map_or(0..=u64::MAX, |step| step..=step);
        let found = blocking(py, || timeline(&self.0, attempt)?.rank(rank).media(name, steps))?.into_iter();
        Ok(found
            .map(|(step, it)| (step, it.media_type().into(), it.caption().into(), PyBytes::new(py, it.bytes())))
            .collect())
    }

    #[staticmethod]
    fn check(name: &str, caption: &str, len: usize) -> PyResult<()> {
        lastgood::Media::check_limits(name, caption, len).map_err(raise)
    }

    /// A PNG's height, width and channels, and its pixels.
    #[staticmethod]
    fn pixels<'py>(py: Python<'py>, png: &[u8]) -> PyResult<([u32; 3], Bound<'py, PyBytes>)> {
        let (shape, pixels) = blocking(py, || lastgood::Media::new(lastgood::Media::PNG, png).pixels())?;
        Ok((shape, PyBytes::new(py, &pixels)))
    }
}

/// A run's entry as JSON, its config, and each scalar's name with its last, lowest and highest value.
type Listed<'py> = (String, Bound<'py, PyAny>, Vec<(String, f64, f64, f64)>);

/// The runs under a folder, and the warnings.
#[pyfunction]
pub fn runs(py: Python<'_>, folder: PathBuf) -> PyResult<(Vec<Listed<'_>>, Vec<String>)> {
    let warnings = Mutex::new(Vec::new());
    let found = blocking(py, || {
        let found = standings(&folder, |warning| warnings.lock().push(format!("{warning:#}")));
        found.map_err(|error| error.downcast().unwrap_or_else(|other| Error::Invalid(format!("{other:#}"))))
    })?;
    let listed = found.into_iter().map(|(path, standing)| match standing {
        Ok(it) => {
            let scalars = it.scalars.iter().map(|it| (it.name.clone(), it.last, it.min, it.max)).collect();
            Ok((it.brief_json(&path).to_string(), to_node(py, &it.config)?, scalars))
        }
        Err(error) => Ok((fault_json(&path, &error).to_string(), py.None().into_bound(py), Vec::new())),
    });
    Ok((listed.collect::<PyResult<_>>()?, warnings.into_inner()))
}
