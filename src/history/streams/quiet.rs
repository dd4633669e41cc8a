//! Notes the stretches of a tensor stream in which no tensor turned finite or non-finite.
//!
//! The search for the step at which a run went wrong skips them, so it costs what has changed and not what was recorded.
//! A stretch has only whole steps, in ascending order, of one attempt.

use std::collections::HashMap;

use crate::catalog::BlockKey;
use crate::format::codec::hash;
use crate::format::records::{Hash, Recorded};
use crate::store::Batch;

/// A stretch of fewer events is not worth a row.
const LEAST_EVENTS: u64 = 16;

#[derive(Default)]
pub(super) struct Quiet {
    /// By the hash of its name and its slot.
    tensors: HashMap<(Hash, u32), Seen>,
    /// The epoch, the attempt and the step of the last event.
    at: (u64, u32, u64),
    /// The start of the stretch that the present step belongs to, as long as that is quiet.
    start: Option<BlockKey>,
    /// A stretch whose row is behind, with the sequence number at which it ends.
    unstored: Option<(BlockKey, u64)>,
}

struct Seen {
    /// Whether it had NaNs, and whether it was finite.
    class: (bool, bool),
    /// The step of its last change, until a later step has confirmed it. A step may record it twice, with two classes.
    changed_at: Option<u64>,
}

impl Quiet {
    pub fn note(&mut self, key: BlockKey, (attempt, step): (u32, u64), tensors: &[Recorded], batch: &mut Batch) {
        let (_, position) = key;
        let before = std::mem::replace(&mut self.at, (position.epoch, attempt, step));
        if (before.0, before.1) != (position.epoch, attempt) || step < before.2 {
            (self.tensors, self.start) = Default::default();
        } else if step > before.2 {
            let start = *self.start.get_or_insert(key);
            if position.sequence - start.1.sequence >= LEAST_EVENTS {
                if self.unstored.is_some_and(|(other, _)| other != start) {
                    self.drain(batch);
                }
                self.unstored = Some((start, position.sequence));
            }
        }
        for Recorded { name, slot, counts: [nan, pos_inf, neg_inf, ..], .. } in tensors {
            let (class, changed_at) = ((*nan > 0, nan | pos_inf | neg_inf == 0), Some(step));
            let seen = self.tensors.entry((hash(name.as_bytes()), *slot)).or_insert(Seen { class, changed_at });
            if seen.class != class {
                *seen = Seen { class, changed_at };
            }
            self.start.take_if(|_| seen.changed_at.is_some());
            seen.changed_at.take_if(|changed| *changed != step);
        }
    }

    pub fn drain(&mut self, batch: &mut Batch) {
        self.unstored.take().into_iter().for_each(|(start, end)| batch.put_quiet(start, Some(end)));
    }
}
