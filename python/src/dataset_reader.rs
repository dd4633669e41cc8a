//! Reads one data set, either page by page in order or in shuffled batches.

use std::path::PathBuf;

use lastgood::pages::{self, PageFormat, PageReader, PageView, RowInfo};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::call::blocking;
use crate::memory::array;

type Array<'py> = Bound<'py, PyByteArray>;
type Info<'py> = (Array<'py>, Array<'py>, Array<'py>, Array<'py>, Array<'py>);
type Page<'py> = (Array<'py>, Array<'py>, Info<'py>);

/// How a data set is stored: its page size in bytes, and the formats and folders of its shards.
#[derive(FromPyObject)]
pub struct Layout(u64, Vec<String>, Vec<PathBuf>);

impl Layout {
    fn formats(&self) -> lastgood::Result<Vec<PageFormat>> {
        self.1.iter().map(|name| name.parse()).collect()
    }

    pub fn build(self) -> lastgood::Result<pages::Layout> {
        Ok(pages::Layout::new().page_bytes(self.0).shards(self.formats()?).shard_dirs(self.2))
    }
}

#[pyclass(frozen, module = "lastgood._native")]
pub struct Dataset(pub pages::Dataset);

#[pymethods]
impl Dataset {
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn rows(&self) -> u64 {
        self.0.rows()
    }

    #[getter]
    fn columns(&self) -> u64 {
        self.0.columns()
    }

    #[getter]
    fn entries(&self) -> u64 {
        self.0.entries()
    }

    #[getter]
    fn fingerprint(&self) -> String {
        self.0.fingerprint()
    }

    /// Whether the data set's shards have the layout's formats and, if the layout names folders, are stored in them.
    fn has_layout(&self, layout: Layout) -> bool {
        let lies_in = |(path, folder): (Option<PathBuf>, &PathBuf)| {
            path.is_none_or(|path| path.parent().and_then(|dir| dir.canonicalize().ok()) == folder.canonicalize().ok())
        };
        layout.formats().is_ok_and(|formats| formats == self.0.shards())
            && self.0.shard_paths().into_iter().zip(layout.2.iter().cycle()).all(lies_in)
    }

    fn info<'py>(&self, py: Python<'py>) -> PyResult<Info<'py>> {
        Ok(info(py, &blocking(py, || self.0.info())?))
    }

    fn groups<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        Ok(array(py, &blocking(py, || self.0.groups())?))
    }

    fn pages(&self) -> Pages {
        Pages(Mutex::new(self.0.pages()))
    }

    fn cursor(&self, seed: u64) -> Cursor {
        Cursor(Mutex::new(self.0.cursor(seed)))
    }
}

#[pyclass(frozen, module = "lastgood._native")]
pub struct Pages(Mutex<PageReader>);

#[pymethods]
impl Pages {
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Option<Page<'py>>> {
        Ok(blocking(py, || self.0.lock().next().transpose())?.map(|stored| page(py, stored.view())))
    }
}

#[pyclass(frozen, module = "lastgood._native")]
pub struct Cursor(Mutex<pages::Cursor>);

#[pymethods]
impl Cursor {
    fn read<'py>(&self, py: Python<'py>, epoch: u64, row: u64, rows: usize) -> PyResult<Page<'py>> {
        let batch = blocking(py, || {
            let mut cursor = self.0.lock();
            cursor.seek(epoch, row)?;
            cursor.next_batch(rows)
        })?;
        Ok(page(py, batch.view()))
    }
}

fn page<'py>(py: Python<'py>, page: PageView<'_>) -> Page<'py> {
    (array(py, page.offsets), array(py, page.entries), info(py, page.info))
}

fn info<'py>(py: Python<'py>, info: &RowInfo) -> Info<'py> {
    let RowInfo { labels, label_ends, weights, base_margins, qids, .. } = info;
    (array(py, labels), array(py, label_ends), array(py, weights), array(py, base_margins), array(py, qids))
}
