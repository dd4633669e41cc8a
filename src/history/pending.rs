//! The current attempt, and its scalars and events that are still in memory.

use std::collections::{BTreeMap, HashMap};

use super::media::write::Waiting;
use super::repeat::Expected;
use super::scalars::write::ScalarLog;
use super::streams::write::StreamLog;
use crate::Result;
use crate::catalog::{Position, StreamKind, new_attempt};
use crate::format::records;
use crate::store::{Batch, Store};

pub(super) struct Log {
    pub attempt: u32,
    record: records::Attempt,
    record_changed: bool,
    /// Whether this handle began the attempt, and nothing has been committed or trained in it yet.
    pub fresh: bool,
    /// Whether this handle has trained, and so answers for the run's status.
    pub trained: bool,
    /// Whether this handle only looks after the run.
    pub is_upkeep: bool,
    /// Whether this handle has logged a scalar after step 0.
    pub logged: bool,
    /// Where the last trainer crashed, until an attempt has noted it.
    crashed_at: Option<u64>,
    expected: Expected,
    /// How this attempt's environment differs from that of the one whose values are expected.
    pub changes: Vec<String>,
    pub scalars: ScalarLog,
    /// By rank and attempt.
    pub media: BTreeMap<(u32, u32), Vec<Waiting>>,
    /// The highest step of this attempt, and for each rank the step of its machine's last sample.
    pub reached: u64,
    pub sampled: HashMap<u32, u64>,
    pub streams: HashMap<(StreamKind, u32), StreamLog>,
    /// Finished blocks.
    pub batch: Batch,
    /// The highest step since the last drain.
    pub step: Option<u64>,
    /// Roughly how much has been added since the last flush that succeeded.
    pub waiting_bytes: usize,
    /// Whether the last flush failed.
    pub failing: bool,
}

impl Log {
    pub fn open(store: &Store) -> Result<Self> {
        let (attempt, record) =
            store.db.read(|view| view.last_attempt())?.unwrap_or_else(|| (0, new_attempt(None, Vec::new())));
        let summary = store.db.summary()?;
        let mut streams = HashMap::new();
        for &kind in StreamKind::ALL.iter().filter(|_| store.db.is_writer()) {
            for partition in store.db.read(|view| view.partitions(kind))? {
                streams.insert(
                    (kind, partition),
                    StreamLog::new(kind, partition, store.db.read(|view| view.tail(kind, partition))?),
                );
            }
        }
        Ok(Log {
            attempt,
            record,
            record_changed: false,
            fresh: false,
            trained: false,
            is_upkeep: false,
            logged: false,
            crashed_at: summary.unfinished.then_some(summary.step),
            expected: Expected::default(),
            changes: Vec::new(),
            scalars: ScalarLog::default(),
            media: BTreeMap::new(),
            reached: 0,
            sampled: HashMap::new(),
            streams,
            batch: Batch::default(),
            step: None,
            waiting_bytes: 0,
            failing: false,
        })
    }

    /// The id and the record of an attempt that would start now.
    pub fn next_attempt(
        &self,
        resumed_from: Option<u64>,
        config: Option<Vec<records::Node>>,
    ) -> (u32, records::Attempt) {
        // A resume straight after opening takes over the attempt that the opening began.
        let reuse = self.fresh && self.record.resumed_from.is_none();
        let id = self.attempt + u32::from(!reuse);
        // The first attempt has nothing to resume from.
        let new = new_attempt(resumed_from.filter(|_| id > 1), config.unwrap_or_else(|| self.record.config.clone()));
        let after_crash_at = if reuse { self.record.after_crash_at } else { self.crashed_at };
        (id, records::Attempt { after_crash_at, ..new })
    }

    pub fn was_interrupted(&self) -> bool {
        self.crashed_at.is_some() || (self.fresh && self.record.after_crash_at.is_some()) || self.logged
    }

    /// Notes that the attempt was written. Only a resume has values that are `expected`.
    pub fn start_attempt(
        &mut self,
        id: u32,
        record: records::Attempt,
        expected: Option<Expected>,
        changes: Vec<String>,
    ) {
        // So that `gc` and `fork` can drop an abandoned attempt's blocks whole.
        self.streams.values_mut().for_each(|stream| stream.finish_block(&mut self.batch));
        (self.attempt, self.record, self.record_changed, self.fresh) = (id, record, false, true);
        (self.crashed_at, self.changes, self.reached) = (None, changes, 0);
        self.sampled.clear();
        self.trained |= expected.is_some();
        self.expected = expected.unwrap_or_default();
    }

    /// Moves everything but the scalars and the media into `batch`.
    pub fn drain(&mut self, batch: &mut Batch) {
        batch.extend(std::mem::take(&mut self.batch));
        self.streams.values_mut().for_each(|stream| stream.drain(batch));
        if std::mem::take(&mut self.record_changed) {
            batch.put_attempt(self.attempt, &self.record);
        }
        if let Some(step) = self.step.take() {
            batch.summarise(move |summary| (summary.step, summary.unfinished) = (summary.step.max(step), true));
        }
    }

    pub fn stream(&mut self, kind: StreamKind, partition: u32) -> (&mut StreamLog, &mut Batch) {
        let stream = self
            .streams
            .entry((kind, partition))
            .or_insert_with(|| StreamLog::new(kind, partition, Position::default()));
        (stream, &mut self.batch)
    }

    pub fn stop_comparing(&mut self) {
        self.expected = Expected::default();
    }

    /// Returns the attempt's first difference when this is it.
    pub fn compare(&mut self, rank: u32, name: &str, step: u64, value: f64) -> Option<records::Difference> {
        let before = self.expected.take(rank, name, step)?;
        self.record_changed = true;
        if before.to_bits() == value.to_bits() {
            self.record.repeated += 1;
            return None;
        }
        self.stop_comparing();
        let (before, now) = (before.to_bits(), value.to_bits());
        self.record.difference = Some(records::Difference { step, rank, name: name.into(), before, now });
        self.record.difference.clone()
    }
}
