//! The live trainer's side of the debugger: it records, takes commands, and waits when told to.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::control::{PROTOCOL, check_leaf};
use super::recorder::{Recorder, UNASKED_VALUE_BYTES};
use super::replay::Rejudge;
use super::watchpoint::Watchpoints;
use super::{
    Body, Command, Device, Graph, History, Hit, Metadata, OnHit, Phase, Recording, Recordings, Relay, Stream,
    StreamKind, inbox,
};
use crate::memory::Counters;
use crate::storage::wait::check_interrupt;
use crate::warning::Warnings;
use crate::{Error, Result, Warning};

const INBOX_POLL: Duration = Duration::from_millis(20);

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

    /// Takes commands until one lets the trainer go on, or it is asked to stop.
    fn wait(&self, live: &mut Live) -> Result<()> {
        (live.halt, live.goal) = (false, None);
        if self.stop.load(Relaxed) {
            return Ok(());
        }
        if self.follower_rank().is_some() {
            // Only rank 0 takes commands. While it waits, the others wait for it in their next collective.
            self.recordings.history.pass_relayed()?;
            return inbox::send(self.recordings.history.store.dir(), 0, Command::Pause).map(drop);
        }
        self.enter(live, Phase::Waiting)?;
        let mut outcome = self.recordings.history.store.flush();
        while outcome.is_ok() && live.metadata.phase == Phase::Waiting && !self.stop.load(Relaxed) {
            std::thread::sleep(INBOX_POLL);
            outcome = check_interrupt()
                .and_then(|()| self.recordings.history.store.check_open())
                .and_then(|()| self.poll(live));
        }
        if live.metadata.phase == Phase::Waiting {
            outcome = outcome.and(self.enter(live, Phase::Running));
        }
        outcome
    }

    fn poll(&self, live: &mut Live) -> Result<()> {
        if self.follower_rank().is_some() || live.polled.is_some_and(|polled| polled.elapsed() < INBOX_POLL) {
            return Ok(());
        }
        live.polled = Some(Instant::now());
        for (to, command) in inbox::take(self.recordings.history.store.dir()) {
            let outcome = self.obey(live, command).map_err(|refusal| refusal.to_string());
            self.stream(StreamKind::Data).note(live.metadata.step, Body::Reply { to, outcome })?;
            self.recordings.history.store.flush()?;
        }
        Ok(())
    }

    fn obey(&self, live: &mut Live, command: Command) -> Result<Option<u64>> {
        command.check(&live.metadata)?;
        let (mut phase, mut id) = (live.metadata.phase, None);
        match &command {
            Command::Run(steps) => (live.goal, phase) = (Some(Goal::Steps(*steps)), Phase::Running),
            Command::RunTo(node) => {
                check_leaf(node, live.nodes.iter().map(String::as_str))?;
                (live.goal, phase) = (Some(Goal::Node(node.clone())), Phase::Running);
            }
            Command::Pause => {
                self.stream(StreamKind::Command).clean()?;
                live.halt = true;
            }
            Command::Terminate => {
                self.stream(StreamKind::Command).clean()?;
                self.stream(StreamKind::Data).clean()?;
                self.request_stop();
                (live.goal, live.halt, phase) = (None, false, Phase::Pending);
            }
            Command::Detach => {
                (live.goal, live.halt) = (None, false);
                phase = if phase == Phase::Waiting { Phase::Running } else { phase };
            }
            Command::Recheck => self.recheck(live)?,
            Command::Reset(_) => return Err(Error::Invalid("only a replay can be reset, not a live trainer".into())),
            Command::Watch(_) | Command::Update(..) | Command::Unwatch(_) => {
                id = self.change(live, &command)?;
                live.metadata.recheck = true;
            }
        }
        if phase != Phase::Waiting {
            (live.metadata.node, live.metadata.recheck) = (None, false);
            let stops_soon = live.halt || matches!(live.goal, Some(Goal::Steps(1) | Goal::Node(_)));
            live.recorder.viewing_bytes = if stops_soon { UNASKED_VALUE_BYTES } else { 0 };
        }
        self.stream(StreamKind::Command).note(live.metadata.step, Body::Command(command))?;
        self.enter(live, phase).map(|()| id)
    }

    fn change(&self, live: &mut Live, command: &Command) -> Result<Option<u64>> {
        let mut set = None;
        for (id, watchpoint) in command.changes(&live.watchpoints)? {
            set = watchpoint.is_some().then_some(id);
            if live.watchpoints.set.get(&id) != watchpoint.as_ref() {
                self.stream(StreamKind::Watchpoint)
                    .note(live.metadata.step, Body::Watchpoint { id, watchpoint: watchpoint.clone() })?;
                live.watchpoints.apply(id, watchpoint);
            }
        }
        Ok(set)
    }

    fn recheck(&self, live: &mut Live) -> Result<()> {
        let step = live.metadata.step;
        let records = self.recordings.at(step)?;
        let hits = Rejudge::new(self.recordings.clone(), self.counters.clone())?.step(&live.watchpoints, &records)?;
        for rank in records.iter().map(|record| record.rank).collect::<BTreeSet<_>>() {
            self.stream(StreamKind::WatchpointHit).rank(rank).note(step, Body::Recheck)?;
        }
        for hit in hits {
            self.stream(StreamKind::WatchpointHit).rank(hit.rank).note(step, Body::Hit(hit))?;
        }
        live.metadata.recheck = false;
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
