//! Recorded tensors: as the trainer hands them in, what is kept of them, and how they are read back.

pub(super) mod input;
pub(super) mod reader;
pub(super) mod summary;
pub(super) mod tensor_id;
