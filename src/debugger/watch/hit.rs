//! What is kept of a watchpoint that fired.

use std::fmt;

/// Why a test could not be evaluated: a sum of the constants, or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ErrorCode(pub(crate) u8);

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
