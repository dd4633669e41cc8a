//! Files of other tools, in and out.

mod blocks;
mod import;
mod libsvm;

pub use import::{Import, ImportReport, IndexBase};
