//! The live trainer's side of the debugger: it records tensors, and acts on their hits.

mod alarms;
pub(super) mod inbox;
pub(super) mod peers;
pub(super) mod remote;
mod steering;
mod tensor_watch;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::{Mutex, ReentrantMutex};

use self::alarms::Alarms;
use self::peers::Changes;
use self::tensor_watch::{TensorWatch, UNASKED_VALUE_BYTES};
use super::commands::PROTOCOL;
use super::watch::watchpoint::Watchpoints;
use super::{Body, Command, Device, Graph, Hit, Metadata, Phase, Recording, Recordings, Stream, TensorRecord};
use crate::catalog::StreamKind;
use crate::history::History;
use crate::memory::Counters;
use crate::warning::Warnings;
use crate::{Error, Result};

pub(crate) struct Trainer {
    recordings: Recordings,
    counters: Counters,
    warnings: Warnings,
    /// Outside the lock, since a signal handler sets it while the trainer waits.
    stop: Arc<AtomicBool>,
    /// A signal handler can run on the thread that holds it, and is refused instead of waiting for itself.
    live: ReentrantMutex<RefCell<Live>>,
    alarms: Mutex<Alarms>,
    pub changes: Arc<Changes>,
}

#[derive(Default)]
struct Live {
    metadata: Metadata,
    watchpoints: Watchpoints,
    tensors: TensorWatch,
    /// What a debugger has told the trainer to do; `None` while it is unattended.
    goal: Option<Goal>,
    /// Whether to wait at the end of this step.
    halt: bool,
    /// Whether `metadata.step` has records and has not ended.
    in_step: bool,
    nodes: BTreeSet<String>,
    polled: Option<Instant>,
    /// How many of rank 0's changes to the watchpoints a follower has made.
    adopted: usize,
}

enum Goal {
    /// Never reaches 0 from -1.
    Steps(i64),
    Node(String),
}

impl Trainer {
    pub fn new(history: Arc<History>, counters: Counters, warnings: Warnings) -> Result<Self> {
        let (recordings, mut live) = (Recordings::new(history, None), Live::default());
        if recordings.history.store.db.is_writer() {
            // These were meant for an earlier writer.
            inbox::take(recordings.history.store.db.dir());
        }
        if recordings.history.store.db.trains() {
            live.watchpoints = Watchpoints::read(&recordings.stream(StreamKind::Watchpoint))?;
            (live.metadata.pid, live.metadata.protocol) = (std::process::id(), PROTOCOL);
        }
        let mut alarms = Alarms::default();
        alarms.scalars.watchpoints = live.watchpoints.for_scalars();
        let (live, alarms) = (ReentrantMutex::new(RefCell::new(live)), Mutex::new(alarms));
        Ok(Trainer { recordings, counters, warnings, stop: Arc::default(), live, alarms, changes: Arc::default() })
    }

    /// The flag that a request to stop sets.
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        self.stop.clone()
    }

    pub fn request_stop(&self) {
        self.stop.store(true, Relaxed);
    }

    pub fn stop_requested(&self) -> bool {
        if self.recordings.history.store.db.check_writable().is_ok() {
            // A failing disk is for the flusher to report.
            let _ = self.try_live(|live| self.poll(live));
        }
        self.stop.load(Relaxed)
    }

    /// Forgets the steps that a resume has cut off, or frees the memory of a closed run.
    pub fn reset(&self) {
        if let Ok(mut live) = self.live.lock().try_borrow_mut() {
            (live.tensors, live.in_step) = (TensorWatch::default(), false);
        }
        let mut alarms = self.alarms.lock();
        alarms.scalars.reset();
        alarms.pause_at = None;
    }

    /// Fails if this thread is in the middle of recording or of a pause.
    pub fn check_idle(&self) -> Result<()> {
        self.with_live(|_| Ok(()))
    }

    /// Makes a command's changes to the watchpoints, and returns the id of the one that it set.
    pub fn change_watchpoints(&self, command: &Command) -> Result<Option<u64>> {
        self.with_live(|live| self.change(live, command))
    }

    pub fn describe(&self, rank: u32, graph: Graph, device: Device) -> Result<()> {
        self.with_live(|live| {
            live.metadata.backend.clone_from(&device.backend);
            if live.metadata.phase == Phase::Pending { self.enter(live, Phase::ReceiveGraph) } else { Ok(()) }
        })?;
        // At step 0, so that no resume cuts them off.
        self.stream(StreamKind::Graph).rank(rank).note(0, Body::Graph(graph))?;
        self.stream(StreamKind::Device).rank(rank).note(0, Body::Device(device))
    }

    pub fn record<'a>(&self, step: u64, recordings: impl Iterator<Item = Recording<'a>>) -> Result<()> {
        self.with_live(|live| self.take(live, step, recordings))
    }

    fn take<'a>(&self, live: &mut Live, step: u64, recordings: impl Iterator<Item = Recording<'a>>) -> Result<()> {
        if step != live.metadata.step {
            self.finish_step(live)?;
        }
        if !live.in_step {
            if step != live.metadata.step {
                live.tensors.start_step();
            }
            (live.metadata.step, live.in_step) = (step, true);
        }
        if matches!(live.metadata.phase, Phase::Pending | Phase::ReceiveGraph) && !self.stop.load(Relaxed) {
            self.enter(live, Phase::Running)?;
        }
        self.poll(live)?;
        let (mut records, mut hits) = (Vec::new(), Vec::new());
        for mut recording in recordings {
            recording.record.step = step;
            recording.record.rank = self.follower_rank().unwrap_or(recording.record.rank);
            let (record, found) =
                live.tensors.take(&self.recordings.history, &self.counters, &live.watchpoints, recording)?;
            if !live.nodes.contains(&record.name) {
                live.nodes.insert(record.name.clone());
            }
            let reached =
                matches!(&live.goal, Some(Goal::Node(node)) if *node == record.name).then(|| record.name.clone());
            records.push(record);
            hits.extend(found);
            if reached.is_some() {
                self.store(live, std::mem::take(&mut records), std::mem::take(&mut hits))?;
                live.metadata.node = reached;
                self.wait(live)?;
            }
        }
        self.store(live, records, hits)
    }

    pub fn end_step(&self) -> Result<()> {
        self.with_live(|live| self.finish_step(live))
    }

    fn finish_step(&self, live: &mut Live) -> Result<()> {
        let pause_at = self.alarms.lock().pause_at.take();
        live.halt |= pause_at.is_some();
        if !std::mem::take(&mut live.in_step) {
            let Some(step) = pause_at else { return Ok(()) };
            live.metadata.step = step;
            return self.wait(live);
        }
        if let Some(Goal::Steps(left)) = &mut live.goal {
            *left -= 1;
            live.halt |= *left == 0;
        }
        live.tensors.viewing_bytes = if matches!(live.goal, Some(Goal::Steps(1))) { UNASKED_VALUE_BYTES } else { 0 };
        self.poll(live)?;
        if live.halt { self.wait(live) } else { Ok(()) }
    }

    fn store(&self, live: &mut Live, records: Vec<TensorRecord>, hits: Vec<Hit>) -> Result<()> {
        for part in records.chunk_by(|a, b| a.rank == b.rank).flat_map(|rank| rank.chunks(1024)) {
            self.stream(StreamKind::Tensor).rank(part[0].rank).note(part[0].step, Body::Tensors(part.to_vec()))?;
        }
        let mut alarms = self.alarms.lock();
        records.iter().for_each(|record| alarms.saw(record));
        drop(alarms);
        live.halt |= self.act_on(hits, &live.watchpoints, live.goal.is_some())?;
        Ok(())
    }

    fn enter(&self, live: &mut Live, phase: Phase) -> Result<()> {
        live.metadata.phase = phase;
        self.stream(StreamKind::Metadata).note(live.metadata.step, Body::Metadata(live.metadata.clone()))
    }

    fn with_live<T>(&self, work: impl FnOnce(&mut Live) -> Result<T>) -> Result<T> {
        let store = &self.recordings.history.store;
        store.db.check_trains()?;
        let live = self.live.lock();
        work(&mut *live.try_borrow_mut().map_err(|_| Error::Reentrant { path: store.db.root().to_owned() })?)
    }

    /// `None` if it is in use, on any thread.
    fn try_live<T>(&self, work: impl FnOnce(&mut Live) -> T) -> Option<T> {
        Some(work(&mut *self.live.try_lock()?.try_borrow_mut().ok()?))
    }

    fn follower_rank(&self) -> Option<u32> {
        Some(self.recordings.history.store.db.rank()).filter(|&rank| rank > 0)
    }

    fn stream(&self, kind: StreamKind) -> Stream {
        self.recordings.stream(kind)
    }
}
