//! Takes new scalars and events, on any rank, and bounds how many wait for the journal.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use super::media::value::Logged;
use super::media::write::{Waiting, media_blocks};
use super::merge::Merging;
use super::pending::Log;
use super::repeat::{Difference, Expected};
use super::scalars::read::OpenBlocks;
use super::scalars::write::{VALUE_BYTES, blocks_of};
use super::streams::write::StreamLog;
use crate::catalog::{IdKind, Position, Spans, StreamKind};
use crate::format::columns::Point;
use crate::format::{codec, now_ms, records};
use crate::store::{Batch, Buffered, Store, View};
use crate::warning::Warnings;
use crate::{Error, Result, Value, Warning};

/// With more than this waiting, the flusher does not wait for its time.
const DUE_BYTES: usize = 2 << 20;
/// With more than this waiting, a caller writes it out before adding an event, or anything while flushes fail.
const MAX_WAITING_BYTES: usize = 8 << 20;
/// The same for scalars and media. Only a disk that has stalled lets so many gather.
const MAX_WAITING_SCALAR_BYTES: usize = 128 << 20;
/// A flush's block is soon merged, so it stays a row up to this many times the size that a lasting one does.
const PIECE_INLINE_FACTOR: usize = 64;
pub(crate) const MAX_NAME_BYTES: usize = 4096;

/// One addition to a rank's history. It is never stored, so it may change with any release.
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) enum Addition {
    Scalars {
        step: u64,
        values: Vec<(String, f64)>,
        gauge: bool,
    },
    /// `stream` is a place in [`StreamKind::ALL`].
    Event {
        step: u64,
        stream: u8,
        body: records::Body,
    },
    /// The bytes of a recorded tensor, ahead of the event that names them.
    Values {
        step: u64,
        bytes: Vec<u8>,
    },
    Media {
        step: u64,
        name: String,
        value: Logged,
    },
    /// A sample of the machine's load.
    Machine(Vec<(String, f64)>),
}

/// Carries the history of the other ranks to rank 0.
pub(crate) trait Relay: Send + Sync {
    /// Takes a follower's addition, to be sent later.
    fn push(&self, addition: Addition);

    /// Passes on what is waiting: a follower's history to rank 0, and on rank 0 the followers' into `history`.
    fn pass(&self, history: &History) -> Result<()>;
}

pub(crate) struct History {
    pub store: Arc<Store>,
    pub warnings: Warnings,
    pub(super) log: Mutex<Log>,
    /// The number of the last block of scalars, and the last that an entry has noted.
    last_block: [AtomicU64; 2],
    pub(super) merging: Mutex<Merging>,
    pub(super) open_blocks: Mutex<OpenBlocks>,
    /// Has a message when a flush is due before its time.
    pub(super) due: (Sender<()>, Receiver<()>),
    /// What this process notes with each attempt that it begins.
    pub environment: OnceLock<Value>,
    /// Set where several ranks train.
    pub relay: OnceLock<Arc<dyn Relay>>,
}

impl History {
    pub fn open(store: Arc<Store>, warnings: Warnings) -> Result<Arc<Self>> {
        let history = Arc::new(History {
            log: Mutex::new(Log::open(&store)?),
            last_block: [store.db.read(|view| view.last_id(IdKind::ScalarBlock))?; 2].map(AtomicU64::new),
            merging: Mutex::default(),
            open_blocks: Mutex::default(),
            due: bounded(1),
            environment: OnceLock::new(),
            relay: OnceLock::new(),
            store,
            warnings,
        });
        history.store.db.set_buffered(Arc::downgrade(&history) as Weak<dyn Buffered>);
        Ok(history)
    }

    pub fn has_trained(&self) -> bool {
        self.log.lock().trained
    }

    /// Whether so much is waiting that the next addition may have to wait for it to be written or passed on.
    pub fn is_backlogged(&self) -> bool {
        self.log.lock().waiting_bytes > DUE_BYTES
    }

    /// From here on, what is added leaves the run's status as it is.
    pub fn stop_counting_as_training(&self) {
        self.log.lock().is_upkeep = true;
    }

    /// Whether the last attempt ended in a crash, or is this handle's own training.
    pub fn was_interrupted(&self) -> bool {
        self.log.lock().was_interrupted()
    }

    /// Notes that a commit is being made, and returns the attempt that it belongs to.
    pub fn note_commit(&self) -> u32 {
        let mut log = self.log.lock();
        (log.fresh, log.trained) = (false, true);
        log.attempt
    }

    /// Says that the steps to come are not meant to repeat their old values.
    pub fn stop_comparing(&self) {
        self.log.lock().stop_comparing();
    }

    /// Writes `batch` with the start of an attempt, under the last one's config unless one is given.
    pub fn begin_attempt(
        &self,
        resumed: Option<(u64, Expected)>,
        config: Option<Vec<records::Node>>,
        mut batch: Batch,
    ) -> Result<()> {
        let (resumed_from, expected) = resumed.unzip();
        let (id, record) = self.log.lock().next_attempt(resumed_from, config);
        let changes = self.note_environment(id, expected.as_ref().map(|it| it.attempt), &mut batch)?;
        batch.put_attempt(id, &record);
        batch.summarise(move |summary| summary.attempt = id);
        self.store.db.write(batch)?;
        self.log.lock().start_attempt(id, record, expected, changes);
        Ok(())
    }

    pub fn log<N: AsRef<str>>(&self, step: u64, values: &[(N, f64)], gauge: bool) -> Result<()> {
        if let Some((name, _)) = values.iter().find(|(name, _)| !(1..=MAX_NAME_BYTES).contains(&name.as_ref().len())) {
            let len = name.as_ref().len();
            return Err(Error::Invalid(format!(
                "a scalar's name needs 1 to {MAX_NAME_BYTES} bytes, and one has {len}"
            )));
        }
        if self.store.db.rank() > 0 {
            let values: Vec<_> = values.iter().map(|(name, value)| (name.as_ref().to_owned(), *value)).collect();
            return self.relay(size_of_val(&values[..]), Addition::Scalars { step, values, gauge });
        }
        self.log_for(0, step, values, gauge)
    }

    fn log_for<N: AsRef<str>>(&self, rank: u32, step: u64, values: &[(N, f64)], gauge: bool) -> Result<()> {
        self.store.db.check_writable()?;
        self.hold(step, values.len() * VALUE_BYTES, MAX_WAITING_SCALAR_BYTES, |log| {
            log.logged |= step > 0;
            log.scalars.push((rank, log.attempt), step, values, gauge);
            for (name, value) in values.iter().filter(|_| !gauge) {
                if let Some(difference) = log.compare(rank, name.as_ref(), step, *value) {
                    self.warnings
                        .push(Warning::NotRepeated(Difference { changes: log.changes.clone(), ..difference.into() }));
                }
            }
        })
    }

    pub fn log_media(&self, step: u64, name: &str, value: Logged) -> Result<()> {
        value.check(name)?;
        match self.store.db.rank() {
            0 => self.log_media_for(0, step, name.into(), value),
            _ => self.relay(value.bytes.len() + 1, Addition::Media { step, name: name.into(), value }),
        }
    }

    fn log_media_for(&self, rank: u32, step: u64, name: String, value: Logged) -> Result<()> {
        self.store.db.check_writable()?;
        self.hold(step, size_of::<Waiting>() + value.bytes.len(), MAX_WAITING_SCALAR_BYTES, |log| {
            log.logged |= step > 0;
            log.media.entry((rank, log.attempt)).or_default().push(Waiting { name, step, time_ms: now_ms(), value });
        })
    }

    /// Stores whole series at once, with `batch`. That is not training, so the status stays and nothing is compared.
    pub fn import(&self, scalars: &BTreeMap<String, Vec<Point>>, media: Vec<Waiting>, mut batch: Batch) -> Result<()> {
        self.store.db.check_writable()?;
        let (blocks, inline_limit) = (blocks_of(scalars.iter()), self.store.blobs.options().inline_limit);
        // What was logged before must not be numbered after the imported values, and win over them.
        self.store.db.flush()?;
        let attempt = {
            let log = &mut *self.log.lock();
            log.fresh = false;
            log.attempt
        };
        for block in blocks {
            batch.put_scalars((0, attempt, self.next_block()), block, inline_limit);
        }
        let steps = scalars.values().flatten().map(|point| point.step);
        let last = steps.chain(media.iter().map(|it| it.step)).max().unwrap_or(0);
        for block in media_blocks(media) {
            batch.put_media((0, attempt, self.next_block()), block, inline_limit);
        }
        batch.summarise(move |summary| summary.step = summary.step.max(last));
        self.store.db.write(batch)
    }

    pub fn put(&self, kind: StreamKind, rank: u32, step: u64, body: records::Body) -> Result<Position> {
        let bytes = size_of::<records::Event>() + codec::encode(&body).len();
        self.append(step, bytes, |log| {
            let event = records::Event { step, attempt: log.attempt, rank, body };
            let (stream, batch) = log.stream(kind, kind.partition(rank));
            stream.push(event, bytes, batch)
        })
    }

    /// As [`History::put`], on any rank. Of the streams that all ranks share, followers add only their device.
    pub fn note(&self, kind: StreamKind, rank: u32, step: u64, body: records::Body) -> Result<()> {
        match self.store.db.rank() {
            0 => self.put(kind, rank, step, body).map(drop),
            _ if kind.is_per_rank() || kind == StreamKind::Device => {
                self.relay(codec::encode(&body).len(), Addition::Event { step, stream: kind as u8, body })
            }
            _ => Ok(()),
        }
    }

    /// Stores a recorded tensor's bytes. They are durable with the event that names them.
    pub fn keep_values(&self, step: u64, bytes: &[u8]) -> Result<records::Blob> {
        let mut chunks = Vec::new();
        for part in bytes.chunks(MAX_WAITING_BYTES) {
            let mut batch = Batch::default();
            chunks.extend(batch.attach(records::PackContent::Values, part).chunks);
            match self.store.db.rank() {
                0 => self.append(step, part.len(), |log| log.batch.extend(batch))?,
                _ => self.relay(part.len(), Addition::Values { step, bytes: part.to_vec() })?,
            }
        }
        Ok(records::Blob { len: bytes.len() as u64, chunks })
    }

    pub fn clean(&self, kind: StreamKind, partition: u32) -> Result<Position> {
        self.store.db.check_writable()?;
        let mut log = self.log.lock();
        log.waiting_bytes += size_of::<records::EventBlock>();
        let (stream, batch) = log.stream(kind, partition);
        Ok(stream.clean(batch))
    }

    /// The tail with the events that are still in memory, if the writer knows this stream.
    pub(super) fn pending_tail(&self, kind: StreamKind, partition: u32) -> Option<Position> {
        self.log.lock().streams.get(&(kind, partition)).map(StreamLog::tail)
    }

    fn append<T>(&self, step: u64, bytes: usize, add: impl FnOnce(&mut Log) -> T) -> Result<T> {
        self.store.db.check_writable()?;
        self.hold(step, bytes, MAX_WAITING_BYTES, add)
    }

    /// Hands a follower's addition to the relay, and holds the follower back if too many bytes wait to be sent.
    pub(super) fn relay(&self, bytes: usize, addition: Addition) -> Result<()> {
        self.store.db.check_trains()?;
        let is_event = matches!(addition, Addition::Event { .. } | Addition::Values { .. });
        let limit = if is_event { MAX_WAITING_BYTES } else { MAX_WAITING_SCALAR_BYTES };
        if let Some(relay) = self.relay.get() {
            relay.push(addition);
        }
        self.hold(0, bytes, limit, |_| ())
    }

    pub fn pass_relayed(&self) -> Result<()> {
        self.relay.get().map_or(Ok(()), |relay| relay.pass(self))
    }

    /// Takes in what another rank has relayed.
    pub fn add(&self, rank: u32, addition: Addition) -> Result<()> {
        match addition {
            Addition::Scalars { step, values, gauge } => self.log_for(rank, step, &values, gauge),
            Addition::Event { step, stream, body } => StreamKind::ALL
                .get(usize::from(stream))
                .map_or(Ok(()), |kind| self.put(*kind, rank, step, body).map(drop)),
            Addition::Values { step, bytes } => self.keep_values(step, &bytes).map(drop),
            Addition::Media { step, name, value } => self.log_media_for(rank, step, name, value),
            Addition::Machine(values) => self.log_machine_for(rank, &values),
        }
    }

    /// Runs a query on the timeline that `attempt` left, with all that this handle has added so far.
    pub fn read<T>(&self, attempt: Option<u32>, query: impl Fn(View<'_>, &Spans) -> Result<T>) -> Result<T> {
        self.store.db.flush()?;
        self.store.db.read(|view| query(view, &Spans::read(view, attempt)?))
    }

    fn hold<T>(&self, step: u64, bytes: usize, limit: usize, add: impl FnOnce(&mut Log) -> T) -> Result<T> {
        let mut log = self.log.lock();
        if log.waiting_bytes > if log.failing { MAX_WAITING_BYTES } else { limit } {
            drop(log);
            self.flush()?;
            log = self.log.lock();
        }
        // Watchpoints and graphs are often set before the resume. At step 0, no resume can cut them off.
        log.fresh &= step == 0;
        if !log.is_upkeep {
            (log.trained, log.step, log.reached) = (true, log.step.max(Some(step)), log.reached.max(step));
        }
        log.waiting_bytes += bytes;
        if log.waiting_bytes > DUE_BYTES && !log.failing {
            let _ = self.due.0.try_send(());
        }
        Ok(add(&mut log))
    }

    pub fn flush(&self) -> Result<()> {
        let waiting = self.log.lock().waiting_bytes;
        if waiting > 0 {
            let outcome = if self.store.db.rank() == 0 { self.store.db.flush() } else { self.pass_relayed() };
            let mut log = self.log.lock();
            log.failing = outcome.is_err();
            outcome?;
            log.waiting_bytes = log.waiting_bytes.saturating_sub(waiting);
        }
        Ok(())
    }

    fn next_block(&self) -> u64 {
        self.last_block[0].fetch_add(1, SeqCst) + 1
    }
}

impl Buffered for History {
    fn drain(&self, batch: &mut Batch) {
        let (scalars, media) = {
            let log = &mut *self.log.lock();
            log.drain(batch);
            (log.scalars.take(), std::mem::take(&mut log.media))
        };
        let inline_limit = self.store.blobs.options().inline_limit;
        for ((rank, attempt), values) in media {
            for block in media_blocks(values) {
                batch.put_media((rank, attempt, self.next_block()), block, inline_limit);
            }
        }
        let inline_limit = inline_limit.saturating_mul(PIECE_INLINE_FACTOR);
        scalars.encode(|(rank, attempt), it| batch.put_scalars((rank, attempt, self.next_block()), it, inline_limit));
        let last = self.last_block[0].load(SeqCst);
        if self.last_block[1].swap(last, SeqCst) != last {
            batch.put_last_id(IdKind::ScalarBlock, last);
        }
    }
}
