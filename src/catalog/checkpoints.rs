//! The checkpoints' rows.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::attempts::Spans;
use crate::Result;
use crate::format::codec::Record;
use crate::format::tables::{BEST, CHECKPOINTS};
use crate::format::{records, time_from_ms};
use crate::store::{Batch, View};

/// A checkpoint's attempt and step.
pub(crate) type CheckpointKey = (u32, u64);

/// What a listing shows of a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckpointInfo {
    /// Its step.
    pub step: u64,
    /// The attempt that committed it.
    pub attempt: u32,
    /// When it was committed.
    pub time: SystemTime,
    /// The size of its state's tensors, before deduplication.
    pub bytes: u64,
    /// The committing process's resident memory.
    pub host_memory_bytes: u64,
    /// The accelerator memory that the process said it held.
    pub device_memory_bytes: u64,
    /// How many ranks committed it. The memory figures are rank 0's.
    pub world_size: u32,
}

impl CheckpointInfo {
    pub(crate) fn new((attempt, step): (u32, u64), record: &records::ArchivedCheckpoint) -> Self {
        CheckpointInfo {
            step,
            attempt,
            time: time_from_ms(record.time_ms.to_native()),
            bytes: record.bytes.to_native(),
            host_memory_bytes: record.host_memory.to_native(),
            device_memory_bytes: record.device_memory.to_native(),
            world_size: record.world_size.to_native(),
        }
    }

    pub(crate) fn key(&self) -> CheckpointKey {
        (self.attempt, self.step)
    }
}

impl View<'_> {
    pub fn checkpoint(self, key: CheckpointKey) -> Result<Option<Record<records::Checkpoint>>> {
        self.get(CHECKPOINTS, &key)
    }

    /// Those of every attempt, in order.
    pub fn checkpoint_keys(self) -> Result<Vec<CheckpointKey>> {
        self.keys(CHECKPOINTS)
    }

    /// Those from `first` on.
    pub fn checkpoint_keys_from(self, first: CheckpointKey) -> Result<Vec<CheckpointKey>> {
        self.range(CHECKPOINTS, first..).map(|row| Ok(row?.0)).collect()
    }

    /// How far the last writer's search for the best checkpoint had come.
    pub fn best_so_far(self) -> Result<Option<records::Best>> {
        Ok(self.get(BEST, &0)?.map(|best| best.owned()))
    }

    /// The checkpoints of the timeline as `attempt` left it, or as it stands now, by ascending step.
    pub fn checkpoints(self, attempt: Option<u32>) -> Result<Vec<CheckpointInfo>> {
        let (spans, mut by_step) = (Spans::read(self, attempt)?, BTreeMap::new());
        for row in self.range(CHECKPOINTS, ..) {
            let (key @ (attempt, step), record) = row?;
            if spans.contains(attempt, step) {
                by_step.insert(step, CheckpointInfo::new(key, &record));
            }
        }
        Ok(by_step.into_values().collect())
    }

    /// The scalar that "best" stands for and whether its highest value wins, as the last checkpoint says.
    pub fn best_rule(self) -> Result<Option<(String, bool)>> {
        Ok(self.range(CHECKPOINTS, ..).next_back().transpose()?.and_then(|(_, checkpoint)| checkpoint.owned().best_by))
    }
}

impl Batch {
    pub fn put_best_so_far(&mut self, best: Option<&records::Best>) {
        match best {
            Some(best) => self.put(BEST, &0, best),
            None => self.remove(BEST, &0),
        }
    }

    pub fn put_checkpoint(&mut self, key: CheckpointKey, record: &records::Checkpoint) {
        self.put(CHECKPOINTS, &key, record);
    }
}
