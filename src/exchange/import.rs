//! Imports a file as a data set.

use std::path::Path;

use super::libsvm::{self, Dialect};
use super::side_files::{self, SideFiles};
use super::source::{self, Identity, Progress, fault};
use super::{csv, matrix};
use crate::error::IoContext;
use crate::pages::{Dataset, Layout, Page};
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

    fn reporter(&self) -> Progress<'_> {
        self.progress.unwrap_or(&|_, _| {})
    }

    /// Also refuses the options that the format has no use for.
    fn resolve_format(&self, path: &Path) -> Result<FileFormat> {
        let extension = source::unzipped(path).extension().unwrap_or_default().to_ascii_lowercase();
        let format = self.format.unwrap_or(match extension.to_str() {
            Some("csv" | "tsv") => FileFormat::Csv,
            Some("npz") => FileFormat::Npz,
            Some("npy") => FileFormat::Npy,
            _ => FileFormat::Libsvm,
        });
        if format == FileFormat::Libsvm && self.label.is_some() {
            return Err(fault(
                path,
                None,
                "it is read as LIBSVM, which has no label column; for a table, give the CSV format",
            ));
        }
        if format != FileFormat::Libsvm && (self.multilabel || self.index_base == IndexBase::One) {
            return Err(fault(path, None, "multilabel and index base 1 are only for LIBSVM files"));
        }
        Ok(format)
    }

    fn resolve_base(&self, path: &Path, format: FileFormat) -> Result<u32> {
        if self.index_base != IndexBase::Auto || format != FileFormat::Libsvm {
            return Ok(u32::from(self.index_base == IndexBase::One));
        }
        if !path.metadata().doing("read", path)?.is_file() {
            return Err(fault(
                path,
                None,
                "index base auto reads its input twice, so it needs a regular file; give base 0 or 1",
            ));
        }
        let mut has_zero = false;
        let scanned = self.read(path, format, 0, |rows| {
            has_zero = rows.entries.iter().any(|entry| entry.index == 0);
            // The first 0 settles it, so the scan stops there.
            if has_zero { Err(Error::Interrupted) } else { Ok(()) }
        });
        if has_zero { Ok(0) } else { scanned.map(|_| 1) }
    }

    /// Hands the rows over in order, and returns the number of columns that the file declares.
    fn read(&self, path: &Path, format: FileFormat, base: u32, consume: impl FnMut(Page) -> Result<()>) -> Result<u64> {
        let (label, progress) = (self.label.as_ref(), self.reporter());
        match format {
            FileFormat::Libsvm => {
                libsvm::read(path, Dialect { base, multilabel: self.multilabel }, progress, consume).map(|()| 0)
            }
            FileFormat::Csv => csv::read(path, label, progress, consume),
            FileFormat::Npz => matrix::read_csr(path, label, progress, consume),
            FileFormat::Npy => matrix::read_dense(path, label, progress, consume),
        }
    }

    /// Everything besides the files that decides what is stored, and where.
    fn options(&self, format: FileFormat) -> String {
        let layout = self.layout.clone().extra_buffers(0);
        format!("{:?}", (format, self.index_base, self.multilabel, &self.label, layout))
    }
}

impl Run {
    /// Imports a file and its side files as a data set, in bounded memory. A failure leaves the run as it was.
    ///
    /// If the data set came from the same bytes with the same options, and is undamaged, nothing is written.
    pub fn import_dataset(&self, name: &str, path: impl AsRef<Path>, import: &Import<'_>) -> Result<ImportReport> {
        let path = path.as_ref();
        let format = import.resolve_format(path)?;
        let side_paths = side_files::find(path)?;
        let files: Vec<_> = [Some(path)].into_iter().chain(side_paths.iter().map(Option::as_deref)).collect();
        let identity = Identity::of(&import.options(format), &files)?;
        if let Some(identity) = &identity
            && let Ok(dataset) = self.dataset(name)
            && let Some((_, index_base)) = dataset.source().filter(|(hash, _)| *hash == identity.hash)
            && dataset.check(&|_| {}).is_empty()
        {
            return Ok(ImportReport { dataset, index_base, unchanged: true });
        }

        let mut writer = self.create_dataset(name, &import.layout)?;
        let index_base = import.resolve_base(path, format)?;
        let (mut sides, mut has_rows) = (SideFiles::open(&side_paths)?, false);
        let columns = import.read(path, format, index_base, |rows| {
            has_rows |= rows.view().rows() > 0;
            sides.push(rows, &mut writer)
        })?;
        if !has_rows {
            return Err(fault(path, None, "it has no rows"));
        }
        sides.finish()?;
        identity.iter().try_for_each(Identity::check)?;
        writer.set_columns(columns);
        writer.set_source(identity.map(|identity| (identity.hash, index_base)));
        Ok(ImportReport { dataset: writer.finish()?, index_base, unchanged: false })
    }
}
