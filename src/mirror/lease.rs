//! The right to write a bucket. A lost machine cannot give it back, so the newest writer takes it.
//!
//! A head is published with a create-only put under the next number. That alone would stop fencing once old heads are
//! deleted, so it is *confirmed* only by a listing that shows no higher one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::bucket::{Bucket, Key};
use crate::format::records::{MirrorHead, MirrorImage};
use crate::format::{now_ms, random_id};
use crate::{Error, Result};

/// A trainer publishes a head at least this often.
const HEARTBEAT: Duration = Duration::from_secs(20);
const CLAIM_TRIES: usize = 16;

impl MirrorHead {
    /// For how many seconds its writer has been silent, if that is a trainer which may well be alive.
    pub(crate) fn alive_since(&self) -> Option<u64> {
        let silence = now_ms().saturating_sub(self.written_ms) / 1000;
        (self.live && silence < 3 * HEARTBEAT.as_secs()).then_some(silence)
    }
}

pub(super) struct Lease {
    pub bucket: Arc<Bucket>,
    /// What the next head will say. Its image is the last that was confirmed.
    pub head: MirrorHead,
    /// The last number that this writer is known to have taken, and the last that it has confirmed.
    taken: u64,
    confirmed: u64,
    confirmed_at: Instant,
    /// The heads that the last confirmation found below its own.
    pub superseded: Vec<u64>,
    /// Why it is over.
    ended: Option<Error>,
}

impl Lease {
    /// Publishes a head that repeats the image of the newest, and returns that one too.
    ///
    /// `accept` is shown each head before it is replaced. It refuses, or gives the run's id.
    pub fn claim(
        bucket: &Arc<Bucket>,
        mut newest: Option<(u64, MirrorHead)>,
        live: bool,
        mut accept: impl FnMut(Option<&MirrorHead>) -> Result<u64>,
    ) -> Result<(Lease, Option<MirrorHead>)> {
        for _ in 0..CLAIM_TRIES {
            let (number, before) = newest.map_or((0, None), |(number, head)| (number, Some(head)));
            let (run, image) = (accept(before.as_ref())?, before.as_ref().and_then(|head| head.image.clone()));
            let local_step = image.as_ref().map_or(0, |image| image.journal.summary.step);
            let mut lease = Lease {
                bucket: bucket.clone(),
                head: MirrorHead { run, writer: random_id(), written_ms: 0, live, local_step, waiting_bytes: 0, image },
                taken: number,
                confirmed: number,
                confirmed_at: Instant::now(),
                superseded: Vec::new(),
                ended: None,
            };
            match lease.renew() {
                Err(Error::Replaced { .. }) => newest = bucket.newest()?,
                outcome => return outcome.and_then(|()| lease.probe()).map(|()| (lease, before)),
            }
        }
        Err(bucket.failure("other writers keep taking it; start only one job at this address", false))
    }

    /// Makes an image the run, once everything that it names is in the bucket.
    pub fn publish(&mut self, image: MirrorImage) -> Result<()> {
        self.advance(MirrorHead { image: Some(image), ..self.head.clone() })
    }

    /// Publishes the same image again.
    pub fn renew(&mut self) -> Result<()> {
        self.advance(self.head.clone())
    }

    pub fn is_due(&self) -> bool {
        self.head.live && self.confirmed_at.elapsed() >= HEARTBEAT
    }

    /// Fails if this writer has been replaced, at the cost of one listing.
    pub fn check(&mut self) -> Result<()> {
        self.ended.clone().map_or(Ok(()), Err)?;
        // The next number may be one of its own whose reply was lost, which only a renewal sorts out.
        if self.bucket.heads()?.last() == Some(&self.confirmed) { Ok(()) } else { self.renew() }
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    fn advance(&mut self, mut head: MirrorHead) -> Result<()> {
        self.ended.clone().map_or(Ok(()), Err)?;
        head.written_ms = now_ms();
        while !self.take_next(&head)? {}
        let mut heads = self.bucket.heads()?;
        if heads.last() > Some(&self.taken) {
            return Err(self.replaced());
        }
        if self.confirmed > 0 && !heads.contains(&self.confirmed) {
            // This head names what is gone.
            let _ = self.bucket.delete(&Vec::from_iter((self.confirmed + 1..=self.taken).map(Key::Head)));
            let detail = "it was deleted while this job was writing it; open the run again to upload it anew";
            return Err(self.ended.insert(self.bucket.failure(detail, true)).clone());
        }
        if heads.pop() != Some(self.taken) {
            return Err(self.bucket.failure("its listing lacks an object that it has just accepted", false));
        }
        (self.head, self.superseded, self.confirmed, self.confirmed_at) = (head, heads, self.taken, Instant::now());
        Ok(())
    }

    /// Moves on by one number, and says whether `head` is what that holds. It may hold an earlier try instead.
    fn take_next(&mut self, head: &MirrorHead) -> Result<bool> {
        let next = self.taken.checked_add(1).ok_or_else(|| self.bucket.failure("it has no number left", true))?;
        let is_this = self.bucket.create_head(next, head)?
            || match self.bucket.head(next)? {
                // The reply to a put was lost.
                Some(found) if found.writer == head.writer => found == *head,
                None if self.bucket.heads()?.last() <= Some(&next) => {
                    return Err(self.bucket.failure("another request was creating the same head", false));
                }
                _ => return Err(self.replaced()),
            };
        self.taken = next;
        Ok(is_this)
    }

    /// Makes sure that the server refuses to create an object twice.
    fn probe(&mut self) -> Result<()> {
        if !self.bucket.create_head(self.taken, &self.head)? {
            return Ok(());
        }
        // The number is free again if a newer writer has already deleted this head.
        self.check()?;
        let detail = "the server ignores create-only puts (If-None-Match), so it could not keep two writers apart; \
                      use a newer version of it, or another server";
        Err(self.bucket.failure(detail, true))
    }

    fn replaced(&mut self) -> Error {
        self.ended.insert(Error::Replaced { url: self.bucket.url() }).clone()
    }
}
