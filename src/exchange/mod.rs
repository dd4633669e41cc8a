//! Files of other tools, in and out.

mod atomic;
mod blocks;
mod csv;
mod csv_shape;
mod export;
mod import;
mod libsvm;
mod matrix;
mod mindspore;
mod npy;
mod scalars;
mod side_files;
mod source;
mod tensors;

pub use export::{Export, ExportReport};
pub use import::{Column, FileFormat, Import, ImportReport, IndexBase};
pub use mindspore::DumpReport;
pub use scalars::{ImportedScalars, ScalarFormat, export_scalars, import_scalars, is_scalar_table};
pub use tensors::{ExportedTensors, ImportedTensors, TensorExport, TensorFormat, TensorImport, is_sparse_matrix};
