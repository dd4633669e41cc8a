//! Element types, borrowed tensors, and their statistics, slices and comparison.

mod compare;
mod dtype;
mod histogram;
mod numbers;
mod slice;
mod stats;
mod tally;
#[cfg(test)]
mod tests;
mod view;

pub use crate::store::Source;
pub use dtype::{DType, Element};
/// The 16-bit floats of the `half` crate, version 2, which are [`Element`]s.
pub use half::{bf16, f16};
pub use histogram::Bin;
pub(crate) use numbers::decoder;
pub use slice::{Numbers, Slice};
pub use stats::Stats;
pub use view::TensorView;
