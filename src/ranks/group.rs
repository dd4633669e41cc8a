//! Collective calls: every rank reports to rank 0, which decides and tells them all.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rkyv::{Archive, Deserialize, Serialize};

use super::relay::FileRelay;
use crate::format::codec::{self, Record, Stored};
use crate::history::History;
use crate::{Error, ErrorKind, Result};

/// How the processes of a job reach each other, such as through MPI or `torch.distributed`.
///
/// A run makes one call at a time, from any thread. Each call must fail once `timeout` has passed,
/// preferably with an [`Error::lost_rank`] that names the rank which did not answer.
pub trait Transport: Send + Sync {
    /// This process's rank, from 0.
    fn rank(&self) -> u32;

    /// The number of ranks.
    fn world_size(&self) -> u32;

    /// Sends `message` to rank 0. There it returns every rank's message in rank order, and elsewhere none.
    fn gather(&self, message: &[u8], timeout: Duration) -> Result<Vec<Vec<u8>>>;

    /// Returns rank 0's `message` on every rank. If one rank cannot be reached, the others still get it.
    fn broadcast(&self, message: &[u8], timeout: Duration) -> Result<Vec<u8>>;
}

/// A transport, and how long a rank waits for the others.
#[derive(Clone)]
pub(crate) struct Ranks {
    pub transport: Arc<dyn Transport>,
    pub timeout: Duration,
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.transport.rank(), self.transport.world_size())
    }
}

/// The ranks of a handle. Without a transport it is a group of one, and a collective call is a plain one.
#[derive(Default)]
pub(crate) struct Group {
    ranks: Option<Ranks>,
    /// Once this is set, all that the ranks have logged is in rank 0's history before it decides anything.
    pub relay: Option<(Arc<FileRelay>, Arc<History>)>,
    /// Why the ranks are no longer in step. Every later collective call fails with it.
    broken: Mutex<Option<Error>>,
}

#[derive(Archive, Serialize, Deserialize)]
struct Report {
    /// What the rank is doing, as in "committing step 5".
    doing: String,
    /// How many files of history it has sent.
    relayed: u64,
    outcome: Result<Vec<u8>, Failure>,
}

#[derive(Archive, Serialize, Deserialize, Clone)]
struct Failure {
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
    fn new(rank: u32, error: &Error, lasting: bool) -> Self {
        let kind = KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0) as u8;
        match error {
            Error::Rank { rank, detail, .. } => Failure { rank: *rank, kind, detail: detail.clone(), lasting },
            _ => Failure { rank, kind, detail: error.to_string(), lasting },
        }
    }

    fn error(&self) -> Error {
        let kind = KINDS.get(usize::from(self.kind)).copied().unwrap_or(ErrorKind::Usage);
        Error::Rank { rank: self.rank, kind, detail: self.detail.clone() }
    }
}

impl Group {
    pub fn new(ranks: Option<Ranks>) -> Self {
        Group { ranks: ranks.filter(|ranks| ranks.transport.world_size() > 1), ..Group::default() }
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
    pub fn agree<Q: Stored, A: Stored>(self, own: Result<Q>, decide: impl FnOnce(Vec<Q>) -> Result<A>) -> Result<A> {
        self.agree_or(own, decide, drop)
    }

    /// As [`Collective::agree`]. If some ranks have failed, `give_up` gets the reports of the rest on rank 0.
    pub fn agree_or<Q: Stored, A: Stored>(
        self,
        own: Result<Q>,
        decide: impl FnOnce(Vec<Q>) -> Result<A>,
        give_up: impl FnOnce(Vec<Q>),
    ) -> Result<A> {
        let Some(Ranks { transport, timeout }) = &self.group.ranks else { return decide(vec![own?]) };
        if let Some(error) = &*self.group.broken.lock() {
            return Err(error.clone());
        }
        let (rank, timeout) = (transport.rank(), self.most.min(*timeout));
        let relayed = self.group.relay.as_ref().map_or(Ok(0), |(relay, _)| relay.send());
        let own = relayed.clone().and(own);
        let outcome = own.as_ref().map(|own| codec::encode(own).to_vec()).map_err(|it| Failure::new(rank, it, false));
        let report = Report { doing: self.doing.clone(), relayed: relayed.unwrap_or(0), outcome };
        let mut local = own.err();

        let verdict = match transport.gather(&codec::encode(&report), timeout) {
            Err(error) if rank != 0 => return Err(self.break_off(error)),
            Err(error) => Err(Failure::new(0, &error, true)),
            Ok(_) if rank != 0 => Ok(Vec::new()),
            Ok(messages) => self.reports(&messages, give_up).and_then(|reports| {
                let answer = decide(reports).map(|answer| codec::encode(&answer).to_vec());
                answer.map_err(|error| Failure::new(0, local.insert(error), false))
            }),
        };
        let verdict = match transport.broadcast(&codec::encode(&verdict), timeout) {
            Ok(message) if rank != 0 => decode(&message, 0).map_err(|failure| self.break_off(failure.error()))?,
            Err(error) if rank != 0 => return Err(self.break_off(error)),
            // What rank 0 has decided stands, whoever has heard of it.
            Err(error) => {
                self.break_off(verdict.as_ref().err().map_or(error, Failure::error));
                verdict
            }
            Ok(_) => verdict,
        };
        verdict.and_then(|answer| decode(&answer, 0)).map_err(|failure| match failure.error() {
            error if failure.lasting => self.break_off(error),
            error => local.filter(|local| local.kind() == error.kind()).unwrap_or(error),
        })
    }

    fn reports<Q: Stored>(&self, messages: &[Vec<u8>], give_up: impl FnOnce(Vec<Q>)) -> Result<Vec<Q>, Failure> {
        if messages.len() != self.group.size() as usize {
            let detail = format!("the transport gathered {} messages from {} ranks", messages.len(), self.group.size());
            return Err(Failure::new(0, &Error::Invalid(detail), true));
        }
        let reports: Vec<Report> = (0..).zip(messages).map(|(rank, it)| decode(it, rank)).collect::<Result<_, _>>()?;
        let (mut answers, mut failures) = (Vec::new(), Vec::new());
        for (rank, report) in (0..).zip(reports) {
            let received = self
                .group
                .relay
                .as_ref()
                .map_or(Ok(()), |(relay, history)| relay.receive(rank, report.relayed, |it| history.add(rank, it)));
            if report.doing != self.doing {
                let detail = format!(
                    "it is {} while rank 0 is {}; every rank must make the same calls, in the same order",
                    report.doing, self.doing
                );
                return Err(Failure::new(rank, &Error::Invalid(detail), true));
            }
            failures.extend(received.err().map(|error| Failure::new(0, &error, false)));
            match report.outcome {
                Ok(answer) => answers.push(decode(&answer, rank)?),
                Err(failure) => failures.push(failure),
            }
        }
        // Damage comes last, since a resume goes on after it.
        let Some(failure) = failures.into_iter().min_by_key(|it| it.error().kind() == ErrorKind::Damage) else {
            return Ok(answers);
        };
        give_up(answers);
        Err(failure)
    }

    fn break_off(&self, error: Error) -> Error {
        self.group.broken.lock().get_or_insert(error).clone()
    }
}

fn decode<T: Stored>(message: &[u8], rank: u32) -> Result<T, Failure> {
    Record::<T>::new(codec::aligned(message)).map(|record| record.owned()).ok_or_else(|| {
        let error = Error::Invalid("its message makes no sense; every rank needs the same version of lastgood".into());
        Failure::new(rank, &error, true)
    })
}
