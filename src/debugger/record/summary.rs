//! What is kept of a recorded tensor.

use crate::DType;
use crate::debugger::watch::judge::Measured;
use crate::format::records::Blob;
use crate::tensor::Stats;

/// A tensor as it was at one point of a step.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorRecord {
    /// The step.
    pub step: u64,
    /// The rank that recorded it.
    pub rank: u32,
    /// Its node. Scopes end with `/` or `.`.
    pub name: String,
    /// Which of the node's outputs it is.
    pub slot: u32,
    /// The node's type, such as `ReLU` or [`TensorRecord::PARAMETER`]; empty if unknown.
    pub op: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// Its statistics.
    pub stats: Stats,
    /// A hash of its bytes.
    pub hash: u128,
    /// Whether the trainer flagged its operator as having overflowed.
    pub overflowed: bool,
    pub(crate) values: Option<Blob>,
    /// What live watchpoints measured on the values, so that a replay can do without them.
    pub(crate) measured: Vec<Measured>,
}

impl TensorRecord {
    /// The type of a parameter that is being trained.
    pub const PARAMETER: &str = "Parameter";
    /// The type of a parameter that is not.
    pub const FROZEN: &str = "FrozenParameter";
    /// The scope of gradients.
    pub const GRADIENTS: &str = "gradients/";

    /// Whether its values were kept.
    pub fn has_values(&self) -> bool {
        self.values.is_some()
    }

    /// What makes it the same tensor at another step.
    pub(crate) fn identity(&self) -> (u32, u32, String) {
        (self.rank, self.slot, self.name.clone())
    }
}
