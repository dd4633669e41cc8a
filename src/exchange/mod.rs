//! Files of other tools, in and out.
//!
//! Each call takes a path and its settings, and returns what it did.
//!
//! | Content | Call | Settings | Result |
//! |---|---|---|---|
//! | Tensors | [`Run::import_tensors`] | [`TensorImport`] | [`ImportedTensors`] |
//! | | [`Checkpoint::export_tensors`] | [`TensorExport`] | [`ExportedTensors`] |
//! | Scalars | [`Run::import_scalars`] | [`ScalarImport`] | [`ImportedScalars`] |
//! | | [`Timeline::export_scalars`] | [`ScalarExport`] | [`ExportedScalars`] |
//! | A data set | [`Run::import_dataset`] | [`DatasetImport`] | [`ImportedDataset`] |
//! | | [`Dataset::export`] | [`DatasetExport`] | [`ExportedDataset`] |
//! | A MindSpore dump | [`Run::import_dump`] | [`DumpImport`] | [`ImportedDump`] |
//!
//! A file's name gives its [`Format`] unless the settings do, and [`Content::of_source`] tells which import suits it.

mod datasets;
mod detect;
mod files;
mod format;
mod mindspore;
mod progress;
mod scalars;
mod tensors;

pub use datasets::{Column, DatasetExport, DatasetImport, ExportedDataset, ImportedDataset, IndexBase};
pub use format::{Content, Format};
pub use mindspore::{DumpImport, ImportedDump};
pub use scalars::{ExportedScalars, ImportedScalars, ScalarExport, ScalarImport};
pub use tensors::{ExportedTensors, ImportedTensors, TensorExport, TensorImport};

#[cfg(doc)]
use crate::{Checkpoint, Run, Timeline, pages::Dataset};
