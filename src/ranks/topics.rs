//! What the ranks tell each other in passing: with each collective call, and in the background between them.
//!
//! A topic has two ends. A follower's reports, and hears the answer. Rank 0's takes each report, and answers it.

use std::sync::Arc;

use parking_lot::RwLock;

use super::transport::{decode, encode};
use crate::Result;
use crate::format::codec::Stored;

/// In the order in which rank 0 takes them.
#[derive(Clone, Copy)]
pub(crate) enum Topic {
    History,
    Steering,
    Journal,
    /// Only the background carries this one, so each of its messages arrives once, and in order.
    Mirror,
}

pub(super) const WITH_COLLECTIVES: usize = Topic::Mirror as usize;
pub(super) const ALL: usize = WITH_COLLECTIVES + 1;

/// A follower's end. A collective call and the background may each have a report under way.
pub(crate) trait Reports: Send + Sync + 'static {
    type Report: Stored;
    type Answer: Stored;

    fn report(&self) -> Result<Self::Report>;

    fn hear(&self, answer: Self::Answer);
}

/// Rank 0's end. In a collective call, it takes a report before the decision, and answers it afterwards.
pub(crate) trait Answers: Send + Sync + 'static {
    type Report: Stored;
    type Answer: Stored;

    fn take(&self, _rank: u32, _report: &mut Self::Report) -> Result<()> {
        Ok(())
    }

    fn answer(&self, rank: u32, report: Self::Report) -> Self::Answer;
}

/// A message for each topic that a follower has an end of.
pub(super) type Messages = Vec<Option<Vec<u8>>>;

type Reply = Box<dyn FnOnce() -> Vec<u8>>;

trait AnyReports: Send + Sync {
    fn encode_report(&self) -> Result<Vec<u8>>;
    fn hear_encoded(&self, answer: &[u8]) -> Result<()>;
}

trait AnyAnswers: Send + Sync {
    fn take_encoded(self: Arc<Self>, rank: u32, report: &[u8]) -> (Result<()>, Option<Reply>);
}

impl<T: Reports> AnyReports for T {
    fn encode_report(&self) -> Result<Vec<u8>> {
        self.report().map(|report| encode(&report))
    }

    fn hear_encoded(&self, answer: &[u8]) -> Result<()> {
        decode(answer).map(|answer| self.hear(answer))
    }
}

impl<T: Answers> AnyAnswers for T {
    fn take_encoded(self: Arc<Self>, rank: u32, report: &[u8]) -> (Result<()>, Option<Reply>) {
        match decode(report) {
            Ok(mut report) => {
                (self.take(rank, &mut report), Some(Box::new(move || encode(&self.answer(rank, report)))))
            }
            Err(error) => (Err(error), None),
        }
    }
}

/// This rank's ends.
#[derive(Default)]
pub(crate) struct Topics {
    reports: RwLock<[Option<Arc<dyn AnyReports>>; ALL]>,
    answers: RwLock<[Option<Arc<dyn AnyAnswers>>; ALL]>,
}

/// The answers that are owed to one rank.
#[derive(Default)]
pub(super) struct Owed(Vec<Option<Reply>>);

impl Topics {
    pub fn report_on(&self, topic: Topic, end: Arc<impl Reports>) {
        self.reports.write()[topic as usize] = Some(end);
    }

    pub fn answer_on(&self, topic: Topic, end: Arc<impl Answers>) {
        self.answers.write()[topic as usize] = Some(end);
    }

    /// Lets go of the ends, and so of whatever they hold.
    pub(super) fn clear(&self) {
        (*self.reports.write(), *self.answers.write()) = Default::default();
    }

    /// A follower's reports on the first `count` topics.
    pub(super) fn report(&self, count: usize) -> Result<Messages> {
        let ends = self.reports.read().clone();
        ends[..count].iter().map(|end| end.as_ref().map(|end| end.encode_report()).transpose()).collect()
    }

    pub(super) fn hear(&self, answers: Messages) -> Result<()> {
        let ends = self.reports.read().clone();
        let mut pairs = ends.into_iter().zip(answers).filter_map(|(end, answer)| end.zip(answer));
        pairs.try_for_each(|(end, answer)| end.hear_encoded(&answer))
    }

    /// Takes every report, even after a failure, which it also returns.
    pub(super) fn take(&self, rank: u32, reports: Messages) -> (Result<()>, Owed) {
        let (ends, mut outcome, mut owed) = (self.answers.read().clone(), Ok(()), Owed::default());
        for (end, report) in ends.into_iter().zip(reports) {
            let (taken, reply) = end.zip(report).map_or((Ok(()), None), |(end, it)| end.take_encoded(rank, &it));
            outcome = outcome.and(taken);
            owed.0.push(reply);
        }
        (outcome, owed)
    }
}

impl Owed {
    pub fn answer(self) -> Messages {
        self.0.into_iter().map(|reply| reply.map(|reply| reply())).collect()
    }
}
