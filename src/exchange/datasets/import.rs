//! Imports a file as a data set.

use std::path::Path;

use super::identity::Identity;
use super::libsvm::{self, Dialect};
use super::side_files::{self, SideFiles};
use super::{Column, IndexBase, csr, csv, dense};
use crate::error::IoContext;
use crate::exchange::files::{fault, source};
use crate::exchange::progress::Progress;
use crate::exchange::{Content, Format};
use crate::pages::{Dataset, Layout, Page};
use crate::{Error, Result, Run};

/// Settings for [`Run::import_dataset`].
#[derive(Clone, Debug, Default)]
pub struct DatasetImport<'a> {
    layout: Layout,
    index_base: IndexBase,
    multilabel: bool,
    format: Option<Format>,
    label: Option<Column>,
    progress: Progress<'a>,
}

/// What [`Run::import_dataset`] stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportedDataset {
    /// The data set.
    pub dataset: Dataset,
    /// What was subtracted from each index: 0 or 1.
    pub index_base: u32,
    /// Whether the run already held this import, so that nothing was written.
    pub unchanged: bool,
}

impl<'a> DatasetImport<'a> {
    /// The defaults: index base 0, one label for each row, and the default [`Layout`].
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// How the data set is cut into pages and shards.
        layout(layout: Layout) => layout = layout;
        /// The kind of file. By default its extension decides, and an unknown one means LIBSVM.
        format(format: Format) => format = Some(format);
        /// The label column. By default it is the one called `label`, `target` or `y`, if there is one.
        label(column: Column) => label = Some(column);
        /// How the file numbers its columns.
        index_base(base: IndexBase) => index_base = base;
        /// Whether each row has a list of labels, such as `1,3`.
        multilabel(multilabel: bool) => multilabel = multilabel;
        /// Is told the bytes read so far, and the file's size.
        progress(progress: &'a (dyn Fn(u64, u64) + Sync)) => progress = Progress(progress);
    }

    /// Also refuses the options that the format has no use for.
    fn resolve_format(&self, path: &Path) -> Result<Format> {
        let format = self.format.unwrap_or(match source::extension(path).as_str() {
            "csv" | "tsv" => Format::Csv,
            "npz" => Format::Npz,
            "npy" => Format::Npy,
            _ => Format::Libsvm,
        });
        if !format.holds(Content::Dataset) {
            return Err(format.unfit_for(Content::Dataset));
        }
        if format == Format::Libsvm && self.label.is_some() {
            return Err(fault(
                path,
                None,
                "it is read as LIBSVM, which has no label column; for a table, give the CSV format",
            ));
        }
        if format != Format::Libsvm && (self.multilabel || self.index_base == IndexBase::One) {
            return Err(fault(path, None, "multilabel and index base 1 are only for LIBSVM files"));
        }
        Ok(format)
    }

    fn resolve_base(&self, path: &Path, format: Format) -> Result<u32> {
        if self.index_base != IndexBase::Auto || format != Format::Libsvm {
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
            // The first 0 decides it, so the scan stops there.
            if has_zero { Err(Error::Interrupted) } else { Ok(()) }
        });
        if has_zero { Ok(0) } else { scanned.map(|_| 1) }
    }

    /// Hands the rows over in order, and returns the number of columns that the file declares.
    fn read(&self, path: &Path, format: Format, base: u32, consume: impl FnMut(Page) -> Result<()>) -> Result<u64> {
        let (label, progress) = (self.label.as_ref(), self.progress);
        match format {
            Format::Csv => csv::read(path, label, progress, consume),
            Format::Npz => csr::read(path, label, progress, consume),
            Format::Npy => dense::read(path, label, progress, consume),
            _ => libsvm::read(path, Dialect { base, multilabel: self.multilabel }, progress, consume).map(|()| 0),
        }
    }

    /// Everything besides the files that decides what is stored, and where.
    fn options(&self, format: Format) -> String {
        // Its hash is stored, so it is spelled out: `Debug` may change with any release.
        let base = match self.index_base {
            IndexBase::Zero => "0",
            IndexBase::One => "1",
            IndexBase::Auto => "auto",
        };
        let label = match &self.label {
            None => "default".into(),
            Some(Column::None) => "none".into(),
            Some(Column::Name(name)) => format!("name {name}"),
            Some(Column::Number(number)) => format!("number {number}"),
        };
        let Layout { page_bytes, shards, shard_dirs, .. } = &self.layout;
        let shards: String = shards.iter().map(|shard| format!(" {}", shard.name())).collect();
        let dirs: String = shard_dirs.iter().map(|dir| format!("\0{}", dir.to_string_lossy())).collect();
        format!("{format} {base} {} {page_bytes}{shards}\0{label}{dirs}", self.multilabel)
    }
}

impl Run {
    /// Imports a file and its side files as a data set, in bounded memory. A failure leaves the run as it was.
    ///
    /// If the data set came from the same bytes with the same options, and is undamaged, nothing is written.
    pub fn import_dataset(
        &self,
        name: &str,
        path: impl AsRef<Path>,
        import: &DatasetImport<'_>,
    ) -> Result<ImportedDataset> {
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
            return Ok(ImportedDataset { dataset, index_base, unchanged: true });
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
        Ok(ImportedDataset { dataset: writer.finish()?, index_base, unchanged: false })
    }
}
