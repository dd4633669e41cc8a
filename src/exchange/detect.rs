//! Tells a file's format and content where the caller has not.

use std::path::Path;

use super::files::npz;
use super::{Content, Format, scalars, tensors};
use crate::Result;

impl Format {
    /// The format of tensors or scalars that the name of a file to import stands for, in any letter case.
    ///
    /// A folder counts if `save_pretrained` put a model in it, or else if it has event files. Only scalars are
    /// known through a final `.gz`. A file with any other name counts if it begins as a log in JSON or CSV does.
    pub fn of_source(path: impl AsRef<Path>) -> Option<Self> {
        by_name(path.as_ref()).or_else(|| scalars::format_in(path.as_ref()))
    }

    /// As [`Format::of_source`], for a file to export to. Only event files go into a folder.
    pub fn of_target(path: impl AsRef<Path>) -> Option<Self> {
        let path = path.as_ref();
        if path.is_dir() { scalars::format_of(path) } else { by_name(path) }
    }
}

fn by_name(path: &Path) -> Option<Format> {
    tensors::format_of(path).or_else(|| scalars::format_of(path))
}

impl Content {
    /// What a file to import holds, given its format or else by its name.
    ///
    /// A `.npz` file is a data set if SciPy wrote it, and a CSV file unless it has a step column. Any other
    /// folder is taken for a dump, and any other file for a data set.
    pub fn of_source(path: impl AsRef<Path>, format: Option<Format>) -> Result<Self> {
        let path = path.as_ref();
        Ok(match format.or_else(|| Format::of_source(path)) {
            Some(Format::Npz) if npz::open(path).is_ok_and(|archive| npz::is_sparse(&archive)) => Self::Dataset,
            Some(Format::Csv) if format.is_none() && by_name(path).is_none() => Self::Scalars,
            // A pipe would lose the header to the look at it.
            Some(Format::Csv) if !(path.is_file() && scalars::has_step_column(path)?) => Self::Dataset,
            Some(format) if format.holds(Self::Tensors) => Self::Tensors,
            Some(format) if format.holds(Self::Scalars) => Self::Scalars,
            None if path.is_dir() => Self::Dump,
            _ => Self::Dataset,
        })
    }
}
