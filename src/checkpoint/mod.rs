//! What a commit stores and a resume gets back: the caller's [`State`], its [`Manifest`], and stored tensors.

pub(crate) mod flat;
mod image;
mod manifest;
mod parts;
mod staging;
mod state;
mod tensor;
mod tiles;

pub use state::{Place, State};
pub use tensor::Tensor;

pub(crate) use image::Image;
pub(crate) use manifest::{HashedState, Manifest, NewTensor};
pub(crate) use parts::{NewParts, Parts};
pub(crate) use staging::Staging;
pub(crate) use state::StateTensor;
pub(crate) use tensor::tensor_record;
