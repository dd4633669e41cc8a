//! What is kept of a recorded tensor, and of a hit on it.

use std::fmt;

use super::judge::Measured;
use crate::DType;
use crate::storage::records::Blob;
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
    pub(super) measured: Vec<Measured>,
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

/// Why a test could not be evaluated: a sum of the constants, or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ErrorCode(pub(super) u8);

impl ErrorCode {
    /// The tensor holds a NaN.
    pub const NAN: ErrorCode = ErrorCode(1);
    /// The tensor holds an infinity.
    pub const INFINITY: ErrorCode = ErrorCode(2);
    /// There is no previous tensor of that shape.
    pub const NO_PREVIOUS: ErrorCode = ErrorCode(4);
    /// The tensor is too large for the memory limit.
    pub const TOO_LARGE: ErrorCode = ErrorCode(8);
    /// There is no execution history to tell which tensor came before.
    pub const NO_HISTORY: ErrorCode = ErrorCode(16);
    /// The test needs values, and they were not recorded.
    pub const NOT_RECORDED: ErrorCode = ErrorCode(32);

    /// The sum as a number, which is how the command and Python show it.
    pub fn bits(self) -> u32 {
        self.0.into()
    }

    /// Whether all the causes of `other` are among its own.
    pub fn contains(self, other: ErrorCode) -> bool {
        self.0 & other.0 == other.0
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const CAUSES: [&str; 6] = [
            "NaN",
            "infinity",
            "no previous tensor",
            "too large for the memory limit",
            "no execution history",
            "values not recorded",
        ];
        let causes: Vec<_> =
            (0..).zip(CAUSES).filter(|(bit, _)| self.0 >> bit & 1 == 1).map(|(_, cause)| cause).collect();
        f.write_str(&causes.join(", "))
    }
}

/// A watchpoint that fired on a tensor, or that could not be evaluated on it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Hit {
    /// The step.
    pub step: u64,
    /// The rank.
    pub rank: u32,
    /// The tensor's node.
    pub name: String,
    /// The tensor's slot.
    pub slot: u32,
    /// The watchpoint's id.
    pub watchpoint: u64,
    /// What was measured. For an overflow it is the number of NaNs and infinities.
    pub value: Option<f64>,
    /// Why nothing was measured, or 0.
    pub error_code: ErrorCode,
}

impl Hit {
    /// Whether it says that something is wrong with the tensor, not merely that data was lacking.
    pub fn is_evidence(&self) -> bool {
        self.error_code.0 == 0
            || self.error_code.contains(ErrorCode::NAN)
            || self.error_code.contains(ErrorCode::INFINITY)
    }
}
