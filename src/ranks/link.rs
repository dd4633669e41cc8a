//! The thread through which the ranks talk between collective calls. In each round, all report and rank 0 answers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rkyv::{Archive, Deserialize, Serialize};

use super::group::Failure;
use super::topics::{ALL, Messages, Topics};
use super::transport::{Transport, check_gathered, decode, encode};
use crate::error::IoContext;
use crate::wait::Watched;
use crate::{Error, Result};

const PAUSE: Duration = Duration::from_millis(250);
/// After a report of so many bytes, so many rounds follow at the shorter pause.
const BUSY_BYTES: usize = 1 << 20;
const BUSY_ROUNDS: u32 = 16;
const BUSY_PAUSE: Duration = Duration::from_millis(20);
/// A round outlasts a rank that is held up for a while. Whoever waits for one has the ranks' own timeout.
const LEAST_ROUND_TIMEOUT: Duration = Duration::from_secs(1800);
/// How long a rank that leaves waits for the last round, and the least that any wait lasts before it gives up.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Archive, Serialize, Deserialize)]
struct Report {
    leaves: bool,
    messages: Messages,
}

#[derive(Archive, Serialize, Deserialize)]
struct Answer {
    busy: bool,
    /// Set in the last round, to what the ranks that were still there should hear.
    last: Option<Result<(), Failure>>,
    messages: Messages,
}

/// Lets a rank wait for what the rounds bring.
pub(crate) struct Pulse {
    timeout: Duration,
    state: Watched<State>,
}

#[derive(Default)]
struct State {
    last_round: Option<Instant>,
    /// Whether this rank has nothing left to do but wait for the end, so that only the others set the pace.
    waits_for_end: bool,
    leaving: Option<Result<()>>,
    ended: Option<Result<()>>,
}

impl Pulse {
    pub(super) fn new(timeout: Duration) -> Self {
        Pulse { timeout, state: Watched::default() }
    }

    /// Waits until `ready` returns something. It fails once the rounds have ended, or have stood still for the timeout.
    pub fn wait<T>(&self, mut ready: impl FnMut() -> Option<Result<T>>) -> Result<T> {
        let started = Instant::now();
        self.state.wait(|state| {
            let patience = if started.elapsed() < GRACE { Duration::MAX } else { self.timeout };
            ready().or_else(|| state.check(patience).err().map(Err))
        })?
    }

    /// Fails if the rounds have ended, or have stood still for `patience`.
    pub fn check(&self, patience: Duration) -> Result<()> {
        self.state.update(|state| state.check(patience))
    }

    /// Has those who wait look again.
    pub(super) fn notify(&self) {
        self.state.update(|_| ());
    }

    /// Waits until rank 0 ends the rounds, and returns what it has to tell.
    pub(super) fn wait_for_end(&self) -> Result<()> {
        self.state.update(|state| state.waits_for_end = true);
        self.state.wait(|state| state.ended.clone().or_else(|| state.check(self.timeout.max(GRACE)).err().map(Err)))?
    }

    /// Makes the next round the last, for all ranks. Rank 0 tells them `outcome`.
    pub(super) fn leave(&self, outcome: Result<()>) {
        self.state.update(|state| _ = state.leaving.get_or_insert(outcome));
        let _ = self.state.wait_for(GRACE, |state| state.ended.clone());
        self.end(Ok(()));
    }

    fn end(&self, outcome: Result<()>) {
        self.state.update(|state| _ = state.ended.get_or_insert(outcome));
    }

    pub(super) fn start(
        self: &Arc<Self>,
        transport: Arc<dyn Transport>,
        topics: Arc<Topics>,
        root: &Path,
    ) -> Result<()> {
        let (pulse, path) = (self.clone(), root.to_owned());
        self.state.update(|state| state.last_round = Some(Instant::now()));
        let work = move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| pulse.rounds(&*transport, &topics)));
            drop(transport);
            pulse.end(outcome.unwrap_or_else(|panic| Err(Error::panicked(path, panic))));
        };
        std::thread::Builder::new()
            .name("lastgood-ranks".into())
            .spawn(work)
            .doing("start a thread for", root)
            .map(drop)
    }

    fn rounds(&self, transport: &dyn Transport, topics: &Topics) -> Result<()> {
        let (timeout, mut busy_rounds) = (self.timeout.max(LEAST_ROUND_TIMEOUT), 0u32);
        loop {
            let pause = if busy_rounds > 0 { BUSY_PAUSE } else { PAUSE };
            self.state.wait_for(pause, |state| (state.waits_for_end || state.leaving.is_some()).then_some(()))?;
            let report = Report { leaves: self.state.update(|it| it.leaving.is_some()), messages: topics.report(ALL)? };
            let reports = transport.gather(&encode(&report), timeout)?;
            let answers = if transport.rank() == 0 { self.answer(transport, topics, &reports)? } else { Vec::new() };
            let Answer { busy, last, messages } = decode(&transport.scatter(answers, timeout)?)?;
            topics.hear(messages)?;
            self.state.update(|state| state.last_round = Some(Instant::now()));
            busy_rounds = if busy { BUSY_ROUNDS } else { busy_rounds.saturating_sub(1) };
            if let Some(outcome) = last {
                return outcome.map_err(|failure| failure.error());
            }
        }
    }

    fn answer(&self, transport: &dyn Transport, topics: &Topics, reports: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
        check_gathered(reports, transport.world_size())?;
        let (busy, mut owed) = (reports.iter().any(|report| report.len() > BUSY_BYTES), Vec::new());
        let mut last = self.state.update(|state| state.leaving.clone());
        for (rank, report) in (0..).zip(reports) {
            let Report { leaves, messages } = decode(report)?;
            if leaves {
                last.get_or_insert(Err(Error::lost_rank(rank, "it has closed the run")));
            }
            // A topic that cannot take a report says so in its answer.
            owed.push(topics.take(rank, messages).1);
        }
        let last = last.map(|outcome| outcome.map_err(|error| Failure::new(0, &error)));
        Ok(owed.into_iter().map(|it| encode(&Answer { busy, last: last.clone(), messages: it.answer() })).collect())
    }
}

impl State {
    fn check(&self, patience: Duration) -> Result<()> {
        match (&self.ended, self.last_round.map(|time| time.elapsed())) {
            (Some(outcome), _) => outcome.clone().and(Err(Error::lost_rank(0, "the ranks have closed the run"))),
            (None, Some(silence)) if silence >= patience => Err(Error::lost_rank(
                0,
                format!("it, or a rank that it waits for, has been silent for {} s", silence.as_secs()),
            )),
            (None, _) => Ok(()),
        }
    }
}
