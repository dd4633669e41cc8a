//! Collective calls: every rank reports to rank 0, which decides and tells each what it needs.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rkyv::{Archive, Deserialize, Serialize};

use super::folders::Folders;
use super::link::Pulse;
use super::topics::{Messages, Owed, Topics, WITH_COLLECTIVES};
use super::transport::{Ranks, Transport, check_gathered, decode, encode};
use crate::format::codec::Stored;
use crate::{Error, ErrorKind, Result};

/// The ranks of a handle. Without a transport it is a group of one, and a collective call is a plain one.
pub(crate) struct Group {
    ranks: Option<Ranks>,
    /// They travel with each collective call. So all that the ranks have logged is in rank 0's history before it
    /// decides anything, and they all know of its decision's entry in the journal.
    pub topics: Arc<Topics>,
    /// Set if the transport has a background.
    pub pulse: Option<Arc<Pulse>>,
    background: Option<Arc<dyn Transport>>,
    /// Set on rank 0 if some ranks have folders of their own.
    pub folders: Option<Arc<Folders>>,
    /// Whether a commit compares all bytes of the replicas, and fails if any differ.
    pub checks_replicas: bool,
    pub(super) warned_of_replicas: std::sync::Once,
    /// Why the ranks are no longer in step. Every later collective call fails with it.
    broken: Mutex<Option<Error>>,
}

#[derive(Archive, Serialize, Deserialize)]
struct Report {
    /// What the rank is doing, as in "committing step 5".
    doing: String,
    messages: Messages,
    outcome: Result<Vec<u8>, Failure>,
}

#[derive(Archive, Serialize, Deserialize)]
struct Verdict {
    messages: Messages,
    outcome: Result<Vec<u8>, Failure>,
}

/// An error on its way to another rank.
#[derive(Archive, Serialize, Deserialize, Clone)]
pub(crate) struct Failure {
    rank: u32,
    /// A place in [`KINDS`].
    kind: u8,
    detail: String,
    /// Whether the ranks are out of step from now on.
    lasting: bool,
}

const KINDS: [ErrorKind; 6] = [
    ErrorKind::Usage,
    ErrorKind::NotFound,
    ErrorKind::Unavailable,
    ErrorKind::Reopen,
    ErrorKind::Damage,
    ErrorKind::Internal,
];

impl Failure {
    pub fn new(rank: u32, error: &Error) -> Self {
        let kind = KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0) as u8;
        match error {
            Error::Rank { rank, detail, .. } => Failure { rank: *rank, kind, detail: detail.clone(), lasting: false },
            _ => Failure { rank, kind, detail: error.to_string(), lasting: false },
        }
    }

    fn lasting(rank: u32, error: &Error) -> Self {
        Failure { lasting: true, ..Self::new(rank, error) }
    }

    pub fn error(&self) -> Error {
        let kind = KINDS.get(usize::from(self.kind)).copied().unwrap_or(ErrorKind::Usage);
        Error::Rank { rank: self.rank, kind, detail: self.detail.clone() }
    }
}

impl Group {
    pub fn new(ranks: Option<Ranks>) -> Self {
        let ranks = ranks.filter(|ranks| ranks.transport.world_size() > 1);
        let background = ranks.as_ref().and_then(|ranks| ranks.transport.background());
        let pulse = ranks.as_ref().filter(|_| background.is_some()).map(|it| Arc::new(Pulse::new(it.timeout)));
        let (topics, folders, checks_replicas, broken) = Default::default();
        let warned_of_replicas = std::sync::Once::new();
        Group { ranks, topics, pulse, background, folders, checks_replicas, warned_of_replicas, broken }
    }

    pub fn rank(&self) -> u32 {
        self.ranks.as_ref().map_or(0, |ranks| ranks.transport.rank())
    }

    pub fn size(&self) -> u32 {
        self.ranks.as_ref().map_or(1, |ranks| ranks.transport.world_size())
    }

    /// Starts a collective call. The caller holds the commit lock, which keeps them in one order on all ranks.
    pub fn collective(&self, doing: impl Into<String>) -> Collective<'_> {
        Collective { group: self, doing: doing.into(), most: Duration::MAX }
    }

    /// Gives every rank what rank 0 has, right after a collective call in which they agreed on that.
    pub fn share(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let Some(Ranks { transport, timeout }) = &self.ranks else { return Ok(bytes) };
        transport.broadcast(&bytes, *timeout)
    }

    /// Starts the rounds between collective calls, once the topics have their ends.
    pub fn start_background(&mut self, root: &Path) -> Result<()> {
        let Some((pulse, transport)) = self.pulse.as_ref().zip(self.background.take()) else { return Ok(()) };
        pulse.start(transport, self.topics.clone(), root)
    }

    /// Ends the rounds for all ranks. Rank 0 tells the others `outcome`.
    pub fn leave(&self, outcome: Result<()>) {
        self.pulse.iter().for_each(|pulse| pulse.leave(outcome.clone()));
        self.topics.clear();
    }

    /// Waits until rank 0 leaves, and returns what it has to tell.
    pub fn wait_for_end(&self) -> Result<()> {
        self.pulse.as_ref().map_or(Ok(()), |pulse| pulse.wait_for_end())
    }
}

pub(crate) struct Collective<'a> {
    group: &'a Group,
    doing: String,
    most: Duration,
}

impl Collective<'_> {
    /// Waits no longer than this for the others.
    pub fn within(self, most: Duration) -> Self {
        Collective { most, ..self }
    }

    /// Gives every rank what `decide` makes of all their reports on rank 0, or else errors of one kind.
    pub fn agree<Q: Stored, A: Stored + Clone>(
        self,
        own: Result<Q>,
        decide: impl FnOnce(Vec<Q>) -> Result<A>,
    ) -> Result<A> {
        let size = self.group.size() as usize;
        self.deal(own, |reports| decide(reports).map(|answer| vec![answer; size]), drop)
    }

    /// As [`Collective::agree`], with an answer for each rank, which only that rank gets.
    ///
    /// If some ranks have failed, `give_up` gets the reports of the rest on rank 0.
    pub fn deal<Q: Stored, A: Stored>(
        self,
        own: Result<Q>,
        decide: impl FnOnce(Vec<Q>) -> Result<Vec<A>>,
        give_up: impl FnOnce(Vec<Q>),
    ) -> Result<A> {
        let Some(Ranks { transport, timeout }) = &self.group.ranks else {
            return decide(vec![own?]).map(|mut answers| answers.swap_remove(0));
        };
        if let Some(error) = &*self.group.broken.lock() {
            return Err(error.clone());
        }
        let (rank, timeout) = (transport.rank(), self.most.min(*timeout));
        let messages = self.group.topics.report(WITH_COLLECTIVES);
        let own = messages.as_ref().map_err(Error::clone).and(own);
        let outcome = own.as_ref().map(encode).map_err(|error| Failure::new(rank, error));
        let report = Report { doing: self.doing.clone(), messages: messages.unwrap_or_default(), outcome };
        let mut local = own.err();

        let outcome = match transport.gather(&encode(&report), timeout) {
            gathered if rank != 0 => {
                let heard = gathered.and_then(|_| transport.scatter(Vec::new(), timeout)).and_then(|it| self.hear(&it));
                heard.map_err(|error| self.break_off(error))?
            }
            gathered => {
                let mut owed = Vec::new();
                let answers = gathered
                    .map_err(|error| Failure::lasting(0, &error))
                    .and_then(|messages| self.reports(messages, &mut owed, give_up))
                    .and_then(|reports| decide(reports).map_err(|error| Failure::new(0, local.insert(error))));
                self.tell(&**transport, answers, owed, timeout)
            }
        };
        let answer = outcome.and_then(|answer| decode(&answer).map_err(|error| Failure::lasting(0, &error)));
        answer.map_err(|failure| match failure.error() {
            error if failure.lasting => self.break_off(error),
            error => local.filter(|local| local.kind() == error.kind()).unwrap_or(error),
        })
    }

    fn reports<Q: Stored>(
        &self,
        messages: Vec<Vec<u8>>,
        owed: &mut Vec<Owed>,
        give_up: impl FnOnce(Vec<Q>),
    ) -> Result<Vec<Q>, Failure> {
        check_gathered(&messages, self.group.size()).map_err(|error| Failure::lasting(0, &error))?;
        let (mut answers, mut failures) = (Vec::new(), Vec::new());
        for (rank, message) in (0..).zip(messages) {
            let Report { doing, messages, outcome } = decode(&message).map_err(|it| Failure::lasting(rank, &it))?;
            let (taken, own) = self.group.topics.take(rank, messages);
            owed.push(own);
            if doing != self.doing {
                let detail = format!(
                    "it is {doing} while rank 0 is {}; every rank must make the same calls, in the same order",
                    self.doing
                );
                failures.push(Failure::lasting(rank, &Error::Invalid(detail)));
                continue;
            }
            failures.extend(taken.err().map(|error| Failure::new(0, &error)));
            match outcome.and_then(|answer| decode(&answer).map_err(|error| Failure::lasting(rank, &error))) {
                Ok(answer) => answers.push(answer),
                Err(failure) => failures.push(failure),
            }
        }
        // Damage comes last, since a resume goes on after it.
        let urgency = |it: &Failure| (!it.lasting, it.error().kind() == ErrorKind::Damage);
        let Some(failure) = failures.into_iter().min_by_key(urgency) else { return Ok(answers) };
        give_up(answers);
        Err(failure)
    }

    /// Sends each rank its answer, and returns rank 0's. What has been decided stands, whoever hears of it.
    fn tell<A: Stored>(
        &self,
        transport: &dyn Transport,
        answers: Result<Vec<A>, Failure>,
        mut owed: Vec<Owed>,
        timeout: Duration,
    ) -> Result<Vec<u8>, Failure> {
        owed.resize_with(self.group.size() as usize, Owed::default);
        let outcome = |rank: usize| answers.as_ref().map(|all| encode(&all[rank])).map_err(Failure::clone);
        let verdict = |(rank, owed): (_, Owed)| encode(&Verdict { messages: owed.answer(), outcome: outcome(rank) });
        if let Err(error) = transport.scatter(owed.into_iter().enumerate().map(verdict).collect(), timeout) {
            self.break_off(answers.as_ref().err().map_or(error, Failure::error));
        }
        outcome(0)
    }

    fn hear(&self, verdict: &[u8]) -> Result<Result<Vec<u8>, Failure>> {
        let Verdict { messages, outcome } = decode(verdict)?;
        self.group.topics.hear(messages)?;
        self.group.pulse.iter().for_each(|pulse| pulse.notify());
        Ok(outcome)
    }

    fn break_off(&self, error: Error) -> Error {
        self.group.broken.lock().get_or_insert(error).clone()
    }
}
