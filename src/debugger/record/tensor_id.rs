//! What tells the recorded tensors of a step apart.

use crate::debugger::{Hit, TensorRecord};

/// Names a recorded tensor. A bare name converts to slot 0 of rank 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorId<'a> {
    pub(crate) name: &'a str,
    pub(crate) slot: u32,
    pub(crate) rank: u32,
}

impl<'a> TensorId<'a> {
    /// The first output of the node `name`, on rank 0.
    pub fn new(name: &'a str) -> Self {
        TensorId { name, slot: 0, rank: 0 }
    }

    /// Another output of the node.
    #[must_use]
    pub fn slot(self, slot: u32) -> Self {
        TensorId { slot, ..self }
    }

    /// The tensor of another rank.
    #[must_use]
    pub fn rank(self, rank: u32) -> Self {
        TensorId { rank, ..self }
    }
}

impl<'a> From<&'a str> for TensorId<'a> {
    fn from(name: &'a str) -> Self {
        TensorId::new(name)
    }
}

impl<'a> From<&'a TensorRecord> for TensorId<'a> {
    fn from(record: &'a TensorRecord) -> Self {
        TensorId { name: &record.name, slot: record.slot, rank: record.rank }
    }
}

impl<'a> From<&'a Hit> for TensorId<'a> {
    fn from(hit: &'a Hit) -> Self {
        TensorId { name: &hit.name, slot: hit.slot, rank: hit.rank }
    }
}
