//! Files of other tools, in and out.

mod blocks;
mod import;
mod libsvm;
mod mindspore;
mod npy;

pub use import::{Column, FileFormat, Import, ImportReport, IndexBase};
pub use mindspore::DumpReport;
