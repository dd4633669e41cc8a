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
mod side_files;
mod source;

pub use export::{Export, ExportReport};
pub use import::{Column, FileFormat, Import, ImportReport, IndexBase};
pub use mindspore::DumpReport;
