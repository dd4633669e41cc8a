//! What the imports and exports share: opening, cutting, reading and replacing files.

pub(super) mod atomic;
pub(super) mod blocks;
mod fault;
pub(super) mod npy;
pub(super) mod npz;
pub(super) mod source;
pub(super) mod table;

pub(super) use fault::{fault, shown};
