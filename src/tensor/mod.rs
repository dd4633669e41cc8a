//! Element types and borrowed tensors.

mod dtype;
mod view;

pub use crate::storage::Source;
pub use dtype::{DType, Element};
pub use view::TensorView;
