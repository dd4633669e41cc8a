//! Holds new scalars and events, and sees that they reach the journal.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam::channel::{RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;

use super::relay::{Relay, Relayed};
use super::scalar_log::{BLOCK_IDS, ScalarLog};
use super::stream_log::StreamLog;
use super::{Expected, Position, StreamKind, stream, timed};
use crate::error::IoContext;
use crate::storage::tables::{ATTEMPTS, SCALARS};
use crate::storage::{Batch, Buffered, Store, codec, now_ms, records};
use crate::warning::Warnings;
use crate::{Error, Result, Warning};

/// Half the promised second, which leaves the rest for the syncs. Another rank's events wait twice.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
/// With more than this waiting, a caller writes it out before adding to it.
const MAX_WAITING_BYTES: usize = 8 << 20;
pub(crate) const MAX_NAME_BYTES: usize = 4096;

pub(crate) struct History {
    pub store: Arc<Store>,
    warnings: Warnings,
    log: Mutex<Log>,
    /// Set where several ranks train.
    pub(super) relay: OnceLock<Relay>,
}

struct Log {
    attempt: u32,
    record: records::Attempt,
    record_changed: bool,
    /// Whether this handle began the attempt, and nothing has happened in it yet.
    fresh: bool,
    /// Whether this handle has trained, and so answers for the run's status.
    trained: bool,
    /// Where the last trainer crashed, until an attempt has noted it.
    crashed_at: Option<u64>,
    expected: Expected,
    scalars: ScalarLog,
    streams: HashMap<(StreamKind, u32), StreamLog>,
    /// Finished blocks.
    batch: Batch,
    /// The highest step since the last drain.
    step: Option<u64>,
    /// Roughly how much has been added since the last flush that succeeded.
    waiting_bytes: usize,
}

impl History {
    pub fn open(store: Arc<Store>, warnings: Warnings) -> Result<Arc<Self>> {
        let last = store.read(|view| view.range(ATTEMPTS, ..).next_back().transpose())?;
        let (attempt, record) =
            last.map_or_else(|| (0, new_attempt(None, Vec::new())), |(id, record)| (id, record.owned()));
        let mut streams = HashMap::new();
        for &kind in StreamKind::ALL.iter().filter(|_| store.is_writer()) {
            for lane in store.read(|view| stream::ranks(view, kind))? {
                streams.insert(
                    (kind, lane),
                    StreamLog::new(kind, lane, store.read(|view| stream::tail(view, kind, lane))?),
                );
            }
        }
        let log = Log {
            attempt,
            record,
            record_changed: false,
            fresh: false,
            trained: false,
            crashed_at: store.read(|view| Ok(view.summary().unfinished.then_some(view.summary().step)))?,
            expected: Expected::default(),
            scalars: ScalarLog::new(attempt, store.last_id(BLOCK_IDS)?),
            streams,
            batch: Batch::default(),
            step: None,
            waiting_bytes: 0,
        };
        let history = Arc::new(History { store, warnings, log: Mutex::new(log), relay: OnceLock::new() });
        history.store.set_buffered(Arc::downgrade(&history) as Weak<dyn Buffered>);
        Ok(history)
    }

    pub fn has_trained(&self) -> bool {
        self.log.lock().trained
    }

    /// Notes that a commit is being made, and returns the attempt that it belongs to.
    pub fn note_commit(&self) -> u32 {
        let mut log = self.log.lock();
        (log.fresh, log.trained) = (false, true);
        log.attempt
    }

    /// Writes `batch` with the start of an attempt, under the last one's config unless one is given.
    pub fn begin_attempt(
        &self,
        resumed: Option<(u64, Expected)>,
        config: Option<Vec<records::Node>>,
        mut batch: Batch,
    ) -> Result<()> {
        let (resumed_from, expected) = resumed.unzip();
        let (id, record) = {
            let log = self.log.lock();
            // A resume straight after opening takes over the attempt that the opening began.
            let reuse = log.fresh && log.record.resumed_from.is_none();
            let id = log.attempt + u32::from(!reuse);
            // The first attempt has nothing to resume from.
            let new = new_attempt(resumed_from.filter(|_| id > 1), config.unwrap_or_else(|| log.record.config.clone()));
            let after_crash_at = if reuse { log.record.after_crash_at } else { log.crashed_at };
            (id, records::Attempt { after_crash_at, ..new })
        };
        batch.put(ATTEMPTS, &id, &record);
        batch.summarise(move |summary| summary.attempt = id);
        self.store.write(batch)?;

        let log = &mut *self.log.lock();
        log.scalars.start_attempt(id, &mut log.batch);
        // So that `gc` and `fork` can drop an abandoned attempt's blocks whole.
        log.streams.values_mut().for_each(|stream| stream.finish_block(&mut log.batch));
        (log.attempt, log.record, log.record_changed, log.fresh) = (id, record, false, true);
        log.crashed_at = None;
        log.trained |= resumed_from.is_some();
        log.expected = expected.unwrap_or_default();
        Ok(())
    }

    pub fn log<N: AsRef<str>>(&self, step: u64, values: &[(N, f64)], gauge: bool) -> Result<()> {
        if let Some((name, _)) = values.iter().find(|(name, _)| !(1..=MAX_NAME_BYTES).contains(&name.as_ref().len())) {
            let len = name.as_ref().len();
            return Err(Error::Invalid(format!(
                "a scalar's name needs 1 to {MAX_NAME_BYTES} bytes, and one has {len}"
            )));
        }
        if self.store.rank() > 0 {
            let values: Vec<_> = values.iter().map(|(name, value)| (name.as_ref().to_owned(), *value)).collect();
            return self.relay(size_of_val(&values[..]), Relayed::Scalars { step, values, gauge });
        }
        self.log_for(0, step, values, gauge)
    }

    pub(super) fn log_for<N: AsRef<str>>(&self, rank: u32, step: u64, values: &[(N, f64)], gauge: bool) -> Result<()> {
        self.append(step, values.len() * size_of::<f64>(), |log| {
            for (name, value) in values {
                log.scalars.push(rank, name.as_ref(), step, *value, gauge, &mut log.batch);
                if !gauge && let Some(difference) = log.compare(rank, name.as_ref(), step, *value) {
                    self.warnings.push(Warning::NotRepeated(difference.into()));
                }
            }
        })
    }

    /// Stores whole scalars at once. That is not training, so the run's status stays and nothing is compared.
    pub fn import(&self, scalars: &BTreeMap<String, Vec<timed::Point>>) -> Result<()> {
        self.store.check_writable()?;
        let mut batch = Batch::default();
        {
            let log = &mut *self.log.lock();
            log.fresh = false;
            // An open block would later be stored again, after the imported ones, and win over them.
            log.scalars.start_attempt(log.attempt, &mut log.batch);
            for (name, points) in scalars {
                timed::blocks(points).for_each(|block| batch.put(SCALARS, &log.scalars.next_key(name), &block));
            }
        }
        let last = scalars.values().flatten().map(|point| point.step).max().unwrap_or(0);
        batch.summarise(move |summary| summary.step = summary.step.max(last));
        self.store.write(batch)
    }

    pub(super) fn put(&self, kind: StreamKind, rank: u32, step: u64, body: records::Body) -> Result<Position> {
        let bytes = size_of::<records::Event>() + codec::encode(&body).len();
        self.append(step, bytes, |log| {
            let event = records::Event { step, attempt: log.attempt, rank, body };
            let (stream, batch) = log.stream(kind, stream::lane(kind, rank));
            stream.push(event, bytes, batch)
        })
    }

    /// As [`History::put`], on any rank. Of the streams that all ranks share, followers add only their device.
    pub(super) fn note(&self, kind: StreamKind, rank: u32, step: u64, body: records::Body) -> Result<()> {
        match self.store.rank() {
            0 => self.put(kind, rank, step, body).map(drop),
            _ if kind.is_per_rank() || kind == StreamKind::Device => {
                self.relay(codec::encode(&body).len(), Relayed::Event { step, stream: kind as u8, body })
            }
            _ => Ok(()),
        }
    }

    /// Stores a recorded tensor's bytes. They are durable with the event that names them.
    pub(super) fn keep_values(&self, step: u64, bytes: &[u8]) -> Result<records::Blob> {
        let mut chunks = Vec::new();
        for part in bytes.chunks(MAX_WAITING_BYTES) {
            let mut batch = Batch::default();
            chunks.extend(batch.attach(records::PackContent::Values, part).chunks);
            match self.store.rank() {
                0 => self.append(step, part.len(), |log| log.batch.extend(batch))?,
                _ => self.relay(part.len(), Relayed::Values { step, bytes: part.to_vec() })?,
            }
        }
        Ok(records::Blob { len: bytes.len() as u64, chunks })
    }

    pub(super) fn clean(&self, kind: StreamKind, lane: u32) -> Result<Position> {
        self.store.check_writable()?;
        let mut log = self.log.lock();
        log.waiting_bytes += size_of::<records::EventBlock>();
        let (stream, batch) = log.stream(kind, lane);
        Ok(stream.clean(batch))
    }

    /// The tail with the events that are still in memory, if the writer knows this stream.
    pub(super) fn tail(&self, kind: StreamKind, lane: u32) -> Option<Position> {
        self.log.lock().streams.get(&(kind, lane)).map(StreamLog::tail)
    }

    fn append<T>(&self, step: u64, bytes: usize, add: impl FnOnce(&mut Log) -> T) -> Result<T> {
        self.store.check_writable()?;
        self.hold(step, bytes, add)
    }

    /// Counts a follower's bytes that wait to be sent, and holds it back if they are too many.
    pub(super) fn count_waiting(&self, bytes: usize) -> Result<()> {
        self.hold(0, bytes, |_| ())
    }

    fn hold<T>(&self, step: u64, bytes: usize, add: impl FnOnce(&mut Log) -> T) -> Result<T> {
        let mut log = self.log.lock();
        if log.waiting_bytes > MAX_WAITING_BYTES {
            drop(log);
            self.flush()?;
            log = self.log.lock();
        }
        (log.fresh, log.trained) = (false, true);
        log.step = log.step.max(Some(step));
        log.waiting_bytes += bytes;
        Ok(add(&mut log))
    }

    fn flush(&self) -> Result<()> {
        let waiting = self.log.lock().waiting_bytes;
        if waiting > 0 {
            if self.store.rank() == 0 {
                self.store.flush()?
            } else {
                self.pass_relayed()?
            }
            let mut log = self.log.lock();
            log.waiting_bytes = log.waiting_bytes.saturating_sub(waiting);
        }
        Ok(())
    }
}

impl Log {
    fn stream(&mut self, kind: StreamKind, lane: u32) -> (&mut StreamLog, &mut Batch) {
        let stream =
            self.streams.entry((kind, lane)).or_insert_with(|| StreamLog::new(kind, lane, Position::default()));
        (stream, &mut self.batch)
    }

    /// Returns the attempt's first difference when this is it.
    fn compare(&mut self, rank: u32, name: &str, step: u64, value: f64) -> Option<records::Difference> {
        let before = self.expected.take(rank, name, step)?;
        self.record_changed = true;
        if before.to_bits() == value.to_bits() {
            self.record.repeated += 1;
            return None;
        }
        self.expected = Expected::default();
        let (before, now) = (before.to_bits(), value.to_bits());
        self.record.difference = Some(records::Difference { step, rank, name: name.into(), before, now });
        self.record.difference.clone()
    }
}

impl Buffered for History {
    fn drain(&self, batch: &mut Batch) {
        let log = &mut *self.log.lock();
        batch.extend(std::mem::take(&mut log.batch));
        log.scalars.drain(batch);
        log.streams.values_mut().for_each(|stream| stream.drain(batch));
        if std::mem::take(&mut log.record_changed) {
            batch.put(ATTEMPTS, &log.attempt, &log.record);
        }
        if let Some(step) = log.step.take() {
            batch.summarise(move |summary| (summary.step, summary.unfinished) = (summary.step.max(step), true));
        }
    }
}

fn new_attempt(resumed_from: Option<u64>, config: Vec<records::Node>) -> records::Attempt {
    records::Attempt {
        resumed_from,
        forked_from: None,
        after_crash_at: None,
        started_ms: now_ms(),
        config,
        repeated: 0,
        difference: None,
    }
}

/// The thread that writes events out between commits.
pub(crate) struct Flusher {
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Flusher {
    pub fn start(history: &Arc<History>) -> Result<Self> {
        let (stop, stopped) = bounded(0);
        let own = history.clone();
        let thread = std::thread::Builder::new().name("lastgood-flush".into()).spawn(move || {
            while stopped.recv_timeout(FLUSH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // What fails stays waiting, and the next commit or close reports the cause.
                let _ = own.pass_relayed().and(own.flush());
            }
        });
        Ok(Flusher { stop, thread: thread.doing("start a thread for", history.store.root())? })
    }

    pub fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}
