//! The kinds of file, and what each can hold.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// One safetensors file, or shards with an index.
    Safetensors,
    /// One NumPy array: a tensor, or a dense data set.
    Npy,
    /// NumPy arrays by name, or a data set from `scipy.sparse.save_npz`.
    Npz,
    /// One of TensorBoard's event files, or a folder of them.
    TensorBoard,
    /// A table: scalars with a step column, or a data set of numbers.
    Csv,
    /// Scalars, as one JSON object a line.
    JsonLines,
    /// A data set, as lines of `label[:weight] [qid:n] index[:value]...`.
    Libsvm,
}

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Content {
    /// The tensors of a checkpoint.
    Tensors,
    /// Values by name and step.
    Scalars,
    /// The rows of a data set.
    Dataset,
    /// A MindSpore offline dump, which is a folder and has no [`Format`].
    Dump,
}

impl Format {
    /// Every format.
    pub const ALL: &[Format] =
        &[Self::Safetensors, Self::Npy, Self::Npz, Self::TensorBoard, Self::Csv, Self::JsonLines, Self::Libsvm];

    /// Its name in lower case, such as `jsonl`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Safetensors => "safetensors",
            Self::Npy => "npy",
            Self::Npz => "npz",
            Self::TensorBoard => "tensorboard",
            Self::Csv => "csv",
            Self::JsonLines => "jsonl",
            Self::Libsvm => "libsvm",
        }
    }

    /// Whether such content can be imported from it.
    pub fn holds(self, content: Content) -> bool {
        match content {
            Content::Tensors => matches!(self, Self::Safetensors | Self::Npy | Self::Npz),
            Content::Scalars => matches!(self, Self::TensorBoard | Self::Csv | Self::JsonLines),
            Content::Dataset => matches!(self, Self::Libsvm | Self::Csv | Self::Npy | Self::Npz),
            Content::Dump => false,
        }
    }

    /// The refusal of a format that does not hold `content`.
    pub(super) fn unfit_for(self, content: Content) -> Error {
        let what = match content {
            Content::Tensors => "tensors",
            Content::Scalars => "scalars",
            Content::Dataset => "a data set",
            Content::Dump => "a dump",
        };
        let fit = Vec::from_iter(Self::ALL.iter().filter(|format| format.holds(content)).map(|format| format.name()));
        Error::Invalid(format!("the format {self} is not for {what}; choose from: {}", fit.join(", ")))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().find(|format| format.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| Error::unknown("format", name, Self::ALL))
    }
}
