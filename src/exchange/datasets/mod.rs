//! Data sets in and out: LIBSVM, CSV, NumPy and SciPy.

mod csr;
mod csv;
mod csv_shape;
mod dense;
mod export;
mod identity;
mod import;
mod libsvm;
mod matrix;
mod number;
mod side_files;

pub use export::{DatasetExport, ExportedDataset};
pub use import::{DatasetImport, ImportedDataset};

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

/// The column of a table or matrix that holds the labels.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Column {
    /// The one with this name in the header.
    Name(String),
    /// The one with this number, from 0.
    Number(usize),
    /// There are no labels.
    None,
}
