//! Imports a file as a data set.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::blocks::Blocks;
use super::libsvm::{self, Dialect, Parsed};
use crate::error::IoContext;
use crate::pages::{Dataset, Layout, PageView};
use crate::{Error, Result, Run};

/// The number that a LIBSVM file gives to its first column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IndexBase {
    /// Indices are stored as they are written.
    #[default]
    Zero,
    /// One is subtracted from each index, and 0 is an error.
    One,
    /// [`IndexBase::One`] if no index in the whole file is 0. The file is read twice.
    Auto,
}

/// The kind of file to import.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileFormat {
    /// Lines of `label[:weight] [qid:n] index[:value]...`.
    Libsvm,
    /// A table of numbers, separated by commas, semicolons or tabs.
    Csv,
    /// A CSR matrix from `scipy.sparse.save_npz`.
    Npz,
    /// A dense matrix from `numpy.save`.
    Npy,
}

/// The column of a table or matrix that holds the labels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    /// The one with this name in the header.
    Name(String),
    /// The one with this number, from 0.
    Number(usize),
    /// There are no labels.
    None,
}

/// Settings for [`Run::import_dataset`].
#[derive(Default)]
pub struct Import<'a> {
    layout: Layout,
    index_base: IndexBase,
    multilabel: bool,
    format: Option<FileFormat>,
    label: Option<Column>,
    progress: Option<&'a dyn Fn(u64, u64)>,
}

/// What an import did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportReport {
    /// The data set.
    pub dataset: Dataset,
    /// What was subtracted from each index: 0 or 1.
    pub index_base: u32,
    /// Whether the run already held this import, so that nothing was written.
    pub unchanged: bool,
}

impl<'a> Import<'a> {
    /// The defaults: index base 0, one label for each row, and the default [`Layout`].
    pub fn new() -> Self {
        Self::default()
    }

    /// How the data set is cut into pages and shards.
    #[must_use]
    pub fn layout(mut self, layout: Layout) -> Self {
        self.layout = layout;
        self
    }

    /// The kind of file. By default its extension decides, and an unknown one means LIBSVM.
    #[must_use]
    pub fn format(mut self, format: FileFormat) -> Self {
        self.format = Some(format);
        self
    }

    /// The label column. By default it is the one called `label`, `target` or `y`, if there is one.
    #[must_use]
    pub fn label(mut self, column: Column) -> Self {
        self.label = Some(column);
        self
    }

    /// How the file numbers its columns.
    #[must_use]
    pub fn index_base(mut self, base: IndexBase) -> Self {
        self.index_base = base;
        self
    }

    /// Whether each row has a list of labels, such as `1,3`.
    #[must_use]
    pub fn multilabel(mut self, multilabel: bool) -> Self {
        self.multilabel = multilabel;
        self
    }

    /// Is told the bytes read so far, and the file's size.
    #[must_use]
    pub fn progress(mut self, progress: &'a dyn Fn(u64, u64)) -> Self {
        self.progress = Some(progress);
        self
    }

    /// Parses the file, and hands its rows over in order.
    fn read_libsvm(&self, path: &Path, base: u32, mut consume: impl FnMut(PageView<'_>) -> Result<()>) -> Result<()> {
        let file = File::open(path).doing("open", path)?;
        let total = file.metadata().doing("read", path)?.len();
        let report = |done| self.progress.iter().for_each(|progress| progress(done, total));
        let dialect = Dialect { base, multilabel: self.multilabel };
        let fault = |line, detail| Error::Input { path: path.into(), line, detail };
        let mut shape = None;
        Blocks::new(Counted { input: file, done: 0, report }, path).parse(
            |block| libsvm::parse(&block, dialect),
            |Parsed { rows, first, fault: found }| {
                if let Some((line, own)) = first {
                    own.check_after(*shape.get_or_insert(own)).map_err(|detail| fault(Some(line), detail))?;
                }
                found.map_or(Ok(()), |(line, detail)| Err(fault(Some(line), detail)))?;
                consume(rows.view())
            },
        )?;
        shape.map(drop).ok_or_else(|| fault(None, "it has no rows".into()))
    }

    fn resolve_base(&self, path: &Path) -> Result<u32> {
        if self.index_base != IndexBase::Auto {
            return Ok(u32::from(self.index_base == IndexBase::One));
        }
        if !path.metadata().doing("read", path)?.is_file() {
            let detail = "index base auto reads its input twice, so it needs a regular file; give base 0 or 1".into();
            return Err(Error::Input { path: path.into(), line: None, detail });
        }
        let has_zero = Cell::new(false);
        let scanned = self.read_libsvm(path, 0, |rows| {
            has_zero.set(rows.entries.iter().any(|entry| entry.index == 0));
            // The first 0 settles it, so the scan stops there.
            if has_zero.get() { Err(Error::Interrupted) } else { Ok(()) }
        });
        if has_zero.get() { Ok(0) } else { scanned.map(|()| 1) }
    }
}

impl Run {
    /// Imports a LIBSVM file as a data set, in bounded memory. A failure leaves the run as it was.
    pub fn import_dataset(&self, name: &str, path: impl AsRef<Path>, import: &Import<'_>) -> Result<ImportReport> {
        let path = path.as_ref();
        let mut writer = self.create_dataset(name, &import.layout)?;
        let index_base = import.resolve_base(path)?;
        import.read_libsvm(path, index_base, |rows| writer.push(rows))?;
        Ok(ImportReport { dataset: writer.finish()?, index_base, unchanged: false })
    }
}

/// Reports how much has been read.
struct Counted<R, F> {
    input: R,
    done: u64,
    report: F,
}

impl<R: Read, F: Fn(u64)> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(buffer)?;
        self.done += read as u64;
        (self.report)(self.done);
        Ok(read)
    }
}
