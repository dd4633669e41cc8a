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

pub use crate::storage::Source;
pub use dtype::{DType, Element};
pub use histogram::Bin;
pub(crate) use numbers::decoder;
pub use slice::{Numbers, Slice};
pub use stats::Stats;
pub use view::TensorView;
