//! Sessions, variable spaces, stashes and snapshots.
//!
//! Session 0 is the base space, which also holds the tensors of the last committed [`State`].
//! Every other session starts as a copy of the base, and shares its tensors until one side writes.

mod commit;
mod handle;
mod mosaic;
mod registry;
mod snapshot;
mod space;
mod state;
mod tensor;

pub use handle::Session;
pub use registry::Sessions;
pub use space::{Footprint, Key, Lookup, Space, Variable};
pub use state::{Place, State};
pub use tensor::Tensor;

pub(crate) use commit::{Captured, StateTensors};
pub(crate) use mosaic::{Tile, is_tiling};
pub(crate) use state::StateTensor;
pub(crate) use tensor::tensor_record;
