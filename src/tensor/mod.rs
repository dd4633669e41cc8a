//! Element types and borrowed tensors.

mod dtype;
mod numbers;
mod stats;
mod view;

pub use crate::storage::Source;
pub use dtype::{DType, Element};
pub use stats::Stats;
pub use view::TensorView;
