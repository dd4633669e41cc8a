//! How a live trainer takes a debugger's commands, and waits when told to.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::peers::ask_to_pause;
use super::tensor_watch::UNASKED_VALUE_BYTES;
use super::{Goal, Live, Trainer, inbox};
use crate::catalog::StreamKind;
use crate::debugger::commands::check_leaf;
use crate::debugger::replay::Rejudge;
use crate::debugger::{Body, Command, Phase};
use crate::wait::check_interrupt;
use crate::{Error, Result};

const INBOX_POLL: Duration = Duration::from_millis(20);

impl Trainer {
    /// Takes commands until one lets the trainer go on, or it is asked to stop.
    pub(super) fn wait(&self, live: &mut Live) -> Result<()> {
        (live.halt, live.goal) = (false, None);
        if self.stop.load(Relaxed) {
            return Ok(());
        }
        if self.follower_rank().is_some() {
            // Only rank 0 takes commands. While it waits, the others wait for it in their next collective.
            self.recordings.history.pass_relayed()?;
            return ask_to_pause(self.recordings.history.store.db.dir());
        }
        self.enter(live, Phase::Waiting)?;
        let mut outcome = self.recordings.history.store.db.flush();
        while outcome.is_ok() && live.metadata.phase == Phase::Waiting && !self.stop.load(Relaxed) {
            std::thread::sleep(INBOX_POLL);
            outcome = check_interrupt()
                .and_then(|()| self.recordings.history.store.db.check_open())
                .and_then(|()| self.poll(live));
        }
        if live.metadata.phase == Phase::Waiting {
            outcome = outcome.and(self.enter(live, Phase::Running));
        }
        outcome
    }

    pub(super) fn poll(&self, live: &mut Live) -> Result<()> {
        if self.follower_rank().is_some() {
            self.adopt_changes(live);
            return Ok(());
        }
        if live.polled.is_some_and(|polled| polled.elapsed() < INBOX_POLL) {
            return Ok(());
        }
        live.polled = Some(Instant::now());
        for (to, command) in inbox::take(self.recordings.history.store.db.dir()) {
            let outcome = self.obey(live, command).map_err(|refusal| refusal.to_string());
            self.stream(StreamKind::Data).note(live.metadata.step, Body::Reply { to, outcome })?;
            self.recordings.history.store.db.flush()?;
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
            Command::Dismiss(id) => self.dismiss(*id)?,
            Command::Reset(_) => return Err(Error::Invalid("only a replay can be reset, not a live trainer".into())),
            Command::Watch(_) | Command::Update(..) | Command::Unwatch(_) => {
                let changes = command.changes(&live.watchpoints)?;
                id = self.change(live, &command)?;
                self.changes.extend(changes);
                live.metadata.recheck = true;
            }
        }
        if phase != Phase::Waiting {
            (live.metadata.node, live.metadata.recheck) = (None, false);
            let stops_soon = live.halt || matches!(live.goal, Some(Goal::Steps(1) | Goal::Node(_)));
            live.tensors.viewing_bytes = if stops_soon { UNASKED_VALUE_BYTES } else { 0 };
        }
        self.stream(StreamKind::Command).note(live.metadata.step, Body::Command(command))?;
        self.enter(live, phase).map(|()| id)
    }

    pub(super) fn change(&self, live: &mut Live, command: &Command) -> Result<Option<u64>> {
        let mut set = None;
        for (id, watchpoint) in command.changes(&live.watchpoints)? {
            set = watchpoint.is_some().then_some(id);
            if live.watchpoints.set.get(&id) != watchpoint.as_ref() {
                self.stream(StreamKind::Watchpoint)
                    .note(live.metadata.step, Body::Watchpoint { id, watchpoint: watchpoint.clone() })?;
                live.watchpoints.apply(id, watchpoint);
            }
            self.alarms.lock().update(&live.watchpoints, id);
        }
        Ok(set)
    }

    /// Every rank may call it, and rank 0 does it for all.
    pub fn dismiss(&self, watchpoint: Option<u64>) -> Result<()> {
        self.recordings.history.store.db.check_trains()?;
        if self.follower_rank().is_some() {
            return Ok(());
        }
        self.recordings.history.pass_relayed()?;
        let hits = self.stream(StreamKind::WatchpointHit);
        hits.ranks()?.into_iter().try_for_each(|rank| hits.rank(rank).note(0, Body::Dismissal { watchpoint }))
    }

    fn recheck(&self, live: &mut Live) -> Result<()> {
        let step = live.metadata.step;
        let records = self.recordings.tensors(step..=step)?.collect::<Result<Vec<_>>>()?;
        let mut hits =
            Rejudge::new(self.recordings.clone(), self.counters.clone())?.step(&live.watchpoints, &records)?;
        let mut ranks: BTreeSet<_> = records.iter().map(|record| record.rank).collect();
        let for_scalars = live.watchpoints.for_scalars();
        for (mut scalar, value) in self.stored_scalars(step)? {
            ranks.extend(value.map(|_| scalar.0.rank));
            hits.extend(value.into_iter().flat_map(|value| scalar.judge(&for_scalars, step, value)));
        }
        for rank in ranks {
            self.stream(StreamKind::WatchpointHit).rank(rank).note(step, Body::Recheck)?;
        }
        for hit in hits {
            self.stream(StreamKind::WatchpointHit).rank(hit.rank).note(step, Body::Hit(hit))?;
        }
        live.metadata.recheck = false;
        Ok(())
    }
}
