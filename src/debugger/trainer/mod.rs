//! The live trainer's side of the debugger: it records tensors, and acts on their hits.

mod steering;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::control::PROTOCOL;
use super::recorder::{Recorder, UNASKED_VALUE_BYTES};
use super::watchpoint::Watchpoints;
use super::{
    Body, Command, Device, Graph, History, Hit, Metadata, OnHit, Phase, Recording, Recordings, Relay, Stream,
    StreamKind, inbox,
};
use crate::memory::Counters;
use crate::warning::Warnings;
use crate::{Result, Warning};

pub(crate) struct Trainer {
    recordings: Recordings,
    counters: Counters,
    warnings: Warnings,
    /// Outside the lock, since a signal handler sets it while the trainer waits.
    stop: AtomicBool,
    live: Mutex<Live>,
}

#[derive(Default)]
struct Live {
    metadata: Metadata,
    watchpoints: Watchpoints,
    recorder: Recorder,
    /// What a debugger has told the trainer to do; `None` while it is unattended.
    goal: Option<Goal>,
    /// Whether to wait at the end of this step.
    halt: bool,
    /// Whether `metadata.step` has records and has not ended.
    in_step: bool,
    nodes: BTreeSet<String>,
    /// The watchpoints that have drawn their warning.
    warned: HashSet<u64>,
    polled: Option<Instant>,
}

enum Goal {
    /// Never reaches 0 from -1.
    Steps(i64),
    Node(String),
}

impl Trainer {
    pub fn new(history: Arc<History>, counters: Counters, warnings: Warnings) -> Result<Self> {
        let (recordings, mut live) = (Recordings::new(history, None), Live::default());
        if recordings.history.store.is_writer() {
            // These were meant for an earlier writer.
            inbox::take(recordings.history.store.dir());
            Relay::clear(recordings.history.store.dir());
        }
        if recordings.history.store.trains() {
            live.watchpoints = Watchpoints::read(&recordings.stream(StreamKind::Watchpoint))?;
            (live.metadata.pid, live.metadata.protocol) = (std::process::id(), PROTOCOL);
        }
        Ok(Trainer { recordings, counters, warnings, stop: AtomicBool::new(false), live: Mutex::new(live) })
    }

    pub fn request_stop(&self) {
        self.stop.store(true, Relaxed);
    }

    pub fn stop_requested(&self) -> bool {
        if self.recordings.history.store.check_writable().is_ok()
            && let Some(mut live) = self.live.try_lock()
        {
            // A failing disk is for the next commit to report.
            let _ = self.poll(&mut live);
        }
        self.stop.load(Relaxed)
    }

    /// Forgets the steps that a resume has cut off, or frees the memory of a closed run.
    pub fn reset(&self) {
        let live = &mut *self.live.lock();
        (live.recorder, live.in_step) = (Recorder::default(), false);
    }

    /// Makes a command's changes to the watchpoints, and returns the id of the one that it set.
    pub fn change_watchpoints(&self, command: &Command) -> Result<Option<u64>> {
        self.change(&mut *self.lock()?, command)
    }

    pub fn describe(&self, rank: u32, graph: Graph, device: Device) -> Result<()> {
        let live = &mut *self.lock()?;
        live.metadata.backend.clone_from(&device.backend);
        if live.metadata.phase == Phase::Pending {
            self.enter(live, Phase::ReceiveGraph)?;
        }
        // At step 0, so that no resume cuts them off.
        self.stream(StreamKind::Graph).rank(rank).note(0, Body::Graph(graph))?;
        self.stream(StreamKind::Device).rank(rank).note(0, Body::Device(device))
    }

    pub fn record<'a>(&self, step: u64, recordings: impl Iterator<Item = Recording<'a>>) -> Result<()> {
        let live = &mut *self.lock()?;
        if step != live.metadata.step {
            self.finish_step(live)?;
        }
        if !live.in_step {
            if step != live.metadata.step {
                live.recorder.start_step();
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
                live.recorder.take(&self.recordings.history, &self.counters, &live.watchpoints, recording)?;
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
        self.finish_step(&mut *self.lock()?)
    }

    fn finish_step(&self, live: &mut Live) -> Result<()> {
        if !std::mem::take(&mut live.in_step) {
            return Ok(());
        }
        if let Some(Goal::Steps(left)) = &mut live.goal {
            *left -= 1;
            live.halt |= *left == 0;
        }
        live.recorder.viewing_bytes = if matches!(live.goal, Some(Goal::Steps(1))) { UNASKED_VALUE_BYTES } else { 0 };
        self.poll(live)?;
        if live.halt { self.wait(live) } else { Ok(()) }
    }

    fn store(&self, live: &mut Live, records: Vec<super::TensorRecord>, hits: Vec<Hit>) -> Result<()> {
        for part in records.chunk_by(|a, b| a.rank == b.rank).flat_map(|rank| rank.chunks(1024)) {
            self.stream(StreamKind::Tensor).rank(part[0].rank).note(part[0].step, Body::Tensors(part.to_vec()))?;
        }
        for hit in hits {
            live.halt |= live.goal.is_some();
            if let Some(watchpoint) = live.watchpoints.set.get(&hit.watchpoint).filter(|_| hit.is_evidence()) {
                self.stop.fetch_or(watchpoint.on_hit == OnHit::Stop && live.goal.is_none(), Relaxed);
                live.halt |= watchpoint.on_hit == OnHit::Pause;
                if live.warned.insert(hit.watchpoint) {
                    self.warnings.push(Warning::Hit { watchpoint: watchpoint.clone(), hit: hit.clone() });
                }
            }
            self.stream(StreamKind::WatchpointHit).rank(hit.rank).note(hit.step, Body::Hit(hit))?;
        }
        Ok(())
    }

    fn enter(&self, live: &mut Live, phase: Phase) -> Result<()> {
        live.metadata.phase = phase;
        self.stream(StreamKind::Metadata).note(live.metadata.step, Body::Metadata(live.metadata.clone()))
    }

    fn lock(&self) -> Result<parking_lot::MutexGuard<'_, Live>> {
        self.recordings.history.store.check_trains().map(|()| self.live.lock())
    }

    fn follower_rank(&self) -> Option<u32> {
        Some(self.recordings.history.store.rank()).filter(|&rank| rank > 0)
    }

    fn stream(&self, kind: StreamKind) -> Stream {
        self.recordings.stream(kind)
    }
}
