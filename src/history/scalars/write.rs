//! Gathers logged scalars into blocks.
//!
//! Each flush stores a scalar's new values as a small piece. Once there are enough pieces or
//! values, one block takes their place, so a slow, long run does not fill the trees with tiny rows.

use std::collections::HashMap;

use crate::catalog::{IdKind, ScalarKey};
use crate::format::now_ms;
use crate::format::records::{ScalarBlock, StepRun};
use crate::history::MAX_PIECES;
use crate::store::Batch;

pub(crate) const BLOCK_VALUES: usize = 1024;

pub(crate) struct ScalarLog {
    /// By rank and name.
    open: HashMap<u32, HashMap<String, OpenBlock>>,
    keys: Keys,
}

struct Keys {
    attempt: u32,
    last_block: u64,
    noted_block: u64,
}

#[derive(Default)]
struct OpenBlock {
    whole: ScalarBlock,
    /// The end of `whole` that is not stored yet.
    piece: ScalarBlock,
    /// The numbers of the stored pieces.
    pieces: Vec<u64>,
}

impl ScalarLog {
    pub fn new(attempt: u32, last_block: u64) -> Self {
        ScalarLog { open: HashMap::new(), keys: Keys { attempt, last_block, noted_block: last_block } }
    }

    pub fn push(&mut self, rank: u32, name: &str, step: u64, value: f64, gauge: bool, batch: &mut Batch) {
        let names = self.open.entry(rank).or_default();
        let open = match names.get_mut(name) {
            Some(open) => open,
            None => names.entry(name.to_owned()).or_default(),
        };
        for block in [&mut open.whole, &mut open.piece] {
            block.gauge |= gauge;
            append(block, step, value);
        }
        if open.whole.values.len() >= BLOCK_VALUES {
            open.store(rank, name, &mut self.keys, batch);
        }
    }

    pub fn drain(&mut self, batch: &mut Batch) {
        for (rank, names) in &mut self.open {
            for (name, open) in names.iter_mut().filter(|(_, open)| !open.piece.values.is_empty()) {
                open.store(*rank, name, &mut self.keys, batch);
            }
        }
        if self.keys.noted_block != self.keys.last_block {
            self.keys.noted_block = self.keys.last_block;
            batch.put_last_id(IdKind::ScalarBlock, self.keys.last_block);
        }
    }

    /// The key for a finished block of rank 0, which comes after every block so far.
    pub fn next_key(&mut self, name: &str) -> ScalarKey {
        self.keys.last_block += 1;
        (name.to_owned(), 0, self.keys.attempt, self.keys.last_block)
    }

    /// Later values belong to `attempt`.
    pub fn start_attempt(&mut self, attempt: u32, batch: &mut Batch) {
        self.drain(batch);
        self.open.clear();
        self.keys.attempt = attempt;
    }
}

impl OpenBlock {
    fn store(&mut self, rank: u32, name: &str, keys: &mut Keys, batch: &mut Batch) {
        keys.last_block += 1;
        let key = |number| (name.to_owned(), rank, keys.attempt, number);
        let now = now_ms();
        for block in [&mut self.whole, &mut self.piece] {
            block.times_ms.push((block.values.len() as u32, now));
        }
        if self.whole.values.len() >= BLOCK_VALUES || self.pieces.len() >= MAX_PIECES {
            let full = std::mem::take(self);
            full.pieces.into_iter().for_each(|number| batch.remove_scalars(&key(number)));
            batch.put_scalars(&key(keys.last_block), &full.whole);
        } else {
            batch.put_scalars(&key(keys.last_block), &std::mem::take(&mut self.piece));
            self.pieces.push(keys.last_block);
        }
    }
}

pub(crate) fn append(block: &mut ScalarBlock, step: u64, value: f64) {
    block.values.push(value);
    if let Some(run) = block.steps.last_mut() {
        let distance = step.checked_sub(run.first);
        if let (1, Some(stride)) = (run.count, distance.and_then(|distance| u32::try_from(distance).ok())) {
            run.stride = stride;
        }
        if distance == Some(u64::from(run.stride) * u64::from(run.count)) {
            run.count += 1;
            return;
        }
    }
    block.steps.push(StepRun { first: step, stride: 0, count: 1 });
}
