//! Sessions, variable spaces, stashes and snapshots.
//!
//! Session 0 is the base space, which also holds the tensors of the last committed [`State`].
//! Every other session starts as a copy of the base, and shares its tensors until one side writes.

mod commit;
mod handle;
mod registry;
mod snapshot;
mod space;

pub use crate::checkpoint::{Place, State, Tensor};
pub use handle::Session;
pub use registry::Sessions;
pub use space::{Footprint, Key, Lookup, Space, Variable};

pub(crate) use commit::Captured;
pub(crate) use snapshot::to_space;
