//! Imports data sets into a run, and lists and opens those that it holds.

use std::path::PathBuf;
use std::sync::Arc;

use lastgood::Run;
use lastgood::exchange::{Column, DatasetImport, IndexBase};
use lastgood::pages::Page;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes as Bytes;

use crate::arguments::file_format;
use crate::call::{blocking, hold, raise};
use crate::dataset_reader::{Dataset, Layout};

#[pyclass(frozen, module = "lastgood._native")]
pub struct Datasets(pub Arc<Run>);

#[derive(FromPyObject)]
enum Label {
    Absent(#[allow(dead_code)] bool),
    Number(usize),
    Name(String),
}

#[pymethods]
impl Datasets {
    fn names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        blocking(py, || self.0.dataset_names())
    }

    fn open(&self, py: Python<'_>, name: &str, part: Option<(u32, u32)>) -> PyResult<Dataset> {
        let opened = blocking(py, || match part {
            Some((rank, world_size)) => self.0.dataset_part(name, rank, world_size),
            None => self.0.dataset(name),
        });
        opened.map(Dataset)
    }

    fn set_topology(&self, py: Python<'_>, path: Option<PathBuf>) -> PyResult<()> {
        blocking(py, || self.0.set_topology(path.as_deref()))
    }

    #[allow(clippy::too_many_arguments)]
    fn import_file(
        &self,
        py: Python<'_>,
        name: &str,
        path: PathBuf,
        layout: Layout,
        format: Option<&str>,
        label: Option<Label>,
        one_based: Option<bool>,
        multilabel: bool,
    ) -> PyResult<Dataset> {
        let format = format.map(file_format).transpose()?;
        let base = one_based.map_or(IndexBase::Auto, |one| if one { IndexBase::One } else { IndexBase::Zero });
        blocking(py, || {
            let mut import = DatasetImport::new().layout(layout.build()?).index_base(base).multilabel(multilabel);
            if let Some(format) = format {
                import = import.format(format);
            }
            if let Some(label) = label {
                import = import.label(match label {
                    Label::Absent(_) => Column::None,
                    Label::Number(number) => Column::Number(number),
                    Label::Name(name) => Column::Name(name),
                });
            }
            Ok(Dataset(self.0.import_dataset(name, path, &import)?.dataset))
        })
    }

    fn import_rows(
        &self,
        py: Python<'_>,
        name: &str,
        layout: Layout,
        columns: u64,
        groups: Option<Vec<u64>>,
        next_slice: Py<PyAny>,
    ) -> PyResult<Dataset> {
        blocking(py, || {
            let mut writer = self.0.create_dataset(name, &layout.build()?)?;
            writer.set_columns(columns);
            if let Some(sizes) = groups {
                writer.set_groups(sizes)?;
            }
            while let Some(page) = Python::attach(|py| slice(&next_slice.bind(py).call0()?)).map_err(hold)? {
                writer.push(page.view())?;
            }
            writer.finish().map(Dataset)
        })
    }
}

fn slice(parts: &Bound<'_, PyAny>) -> PyResult<Option<Page>> {
    fn items<T: bytemuck::Pod>(bytes: &[u8]) -> Vec<T> {
        bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
    }
    if parts.is_none() {
        return Ok(None);
    }
    let (offsets, entries, info): (Bytes, Bytes, (Bytes, Bytes, Bytes, Bytes, Bytes)) = parts.extract()?;
    let mut page = Page::from_parts(0, items(&offsets), items(&entries)).map_err(raise)?;
    page.info.labels = items(&info.0);
    page.info.label_ends = items(&info.1);
    page.info.weights = items(&info.2);
    page.info.base_margins = items(&info.3);
    page.info.qids = items(&info.4);
    Ok(Some(page))
}
