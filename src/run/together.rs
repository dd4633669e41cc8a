//! Opens a run on every rank, in one folder or in one for each host.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Options, Run};
use crate::format::random_id;
use crate::format::records::MirrorNote;
use crate::mirror::{Claim, Destination, Dispatch, FollowerEnd, Hosts, Informed, Keeper, Purpose, packs_in};
use crate::ranks::{
    FileRelay, Folders, Group, Inlet, JournalCopy, JournalSource, Outbox, Steering, Topic, keeper_of, mark,
};
use crate::store::{Database, RunDir, Store, WriterLock};
use crate::{Error, Result, migrations};

const OPENING: &str = concat!("opening the run with lastgood ", env!("CARGO_PKG_VERSION"));

/// What a handle keeps of its part in a mirror that several ranks share.
#[derive(Default)]
pub(super) struct Peers {
    /// Whether some ranks have folders of their own.
    pub are_apart: bool,
    /// On rank 0, those folders.
    pub hosts: Option<Arc<Hosts>>,
    /// On another rank, what rank 0 says of the mirror.
    pub informed: Option<Arc<Informed>>,
}

/// How a rank stands to its folder.
enum Seat {
    /// It is rank 0's.
    First,
    /// The rank holds the lock of another.
    Keeper(WriterLock),
    /// Something else holds that lock, which must be a rank of this job.
    Guest(Error),
}

/// What rank 0 tells the others once it has the folder: the job's number, and the mirror's URL.
type Job = (u64, Option<String>);

impl Options {
    /// The ranks first find out which of them share a folder. Rank 0 must know what packs the other folders have, before
    /// it can tell whether its own history is whole.
    pub(super) fn open_together(&self, destination: Destination, mut group: Group) -> Result<Run> {
        let (dir, mut held) = (&destination.dir, None);
        let job: Job = group.collective(OPENING).agree(Ok(()), |_| {
            let job = (random_id(), destination.bucket.as_ref().map(|bucket| bucket.url()));
            held = Some(self.hold(&destination, Purpose::Training)?);
            mark(dir, job.0, 0).map(|()| job)
        })?;

        let seat = take_seat(&destination, &group, &job);
        let kept = seat.as_ref().map(|it| matches!(it, Seat::Keeper(_)).then(|| packs_in(dir))).map_err(Error::clone);
        let (mut first, mut journal, mut packs) = (None, Vec::new(), Vec::new());
        let (run_id, are_apart) = group.collective(OPENING).agree(kept, |kept| {
            let (held, are_apart) = (held.ok_or(Error::Interrupted)?, kept.iter().any(Option::is_some));
            let mut elsewhere = HashMap::new();
            for &(id, len) in kept.iter().flatten().flatten() {
                elsewhere.entry(id).and_modify(|longest| *longest = len.max(*longest)).or_insert(len);
            }
            let (run, claim) = first.insert(self.open_held(held, &elsewhere)?);
            if are_apart {
                claim.iter().try_for_each(Claim::note_other_hosts)?;
                journal = JournalSource(run.core.store.db.clone()).whole()?;
            }
            if group.pulse.is_none() {
                // Opening has cleared it, and history is to pass through it.
                mark(dir, job.0, 0)?;
            }
            // A copy that is cut short must not be the one that is uploaded.
            packs = kept.into_iter().map(|own| own.unwrap_or_default()).collect();
            packs.iter_mut().for_each(|own: &mut Vec<_>| own.retain(|(id, len)| elsewhere[id] == *len));
            Ok((run.core.store.db.run_id(), are_apart))
        })?;
        let journal = if are_apart { group.share(journal)? } else { journal };

        let opened = match first {
            Some((run, claim)) => Ok(Opened { run, claim, keeper: 0, kept: None, copy: None }),
            None => seat.and_then(|seat| self.follow(&destination, &group, seat, (job.0, run_id), &journal)),
        };
        let mut keepers = Vec::new();
        let own = opened.as_ref().map(|opened| opened.keeper).map_err(Error::clone);
        let note = group.collective(OPENING).agree(own, |all| {
            keepers = all;
            Ok(opened.as_ref().ok().and_then(|opened| opened.claim.as_ref()).map(Claim::brief_note))
        })?;
        let Opened { run, claim, kept, copy, .. } = opened?;

        run.core.store.db.dir().is_shared.store(true, Relaxed);
        join_history(&run, &group, job.0);
        let peers = if group.rank() == 0 {
            group.folders = are_apart.then(|| Arc::new(Folders::new(keepers)));
            self.lead(&run, &group, claim, packs)?
        } else {
            follow_mirror(&run, &group, (kept, copy), job.1.zip(note), are_apart)
        };
        group.start_background(&dir.root)?;
        let _ = (run.core.peers.set(peers), run.core.group.set(group));
        Ok(run)
    }

    /// Opens the run on a rank other than 0.
    fn follow(
        &self,
        destination: &Destination,
        group: &Group,
        seat: Seat,
        (job, run): (u64, u64),
        journal: &[u8],
    ) -> Result<Opened> {
        let (disk, rank) = (&destination.dir, group.rank());
        let (keeper, kept) = match (seat, &destination.bucket) {
            (Seat::Keeper(lock), Some(bucket)) => (rank, Some(Keeper::start(destination, bucket, lock, (run, rank))?)),
            (Seat::Guest(locked), _) => (keeper_of(disk, job).ok_or(locked)?, None),
            _ => (0, None),
        };
        let pulse = group.pulse.clone().filter(|_| keeper > 0);
        let copy = pulse.map(|pulse| JournalCopy::new(disk.clone(), pulse, journal)).transpose()?;
        let dir = copy.as_ref().map_or_else(|| disk.clone(), JournalCopy::dir);
        let db = Database::open_follower(dir, run, rank, self.blob_options)?;
        let run = Run::assemble(Store::new(db), self.retention.clone())?.start_flusher()?;
        Ok(Opened { run, claim: None, keeper, kept, copy })
    }

    /// Gives rank 0 its ends of the topics, and starts the mirror. `packs` are those in each keeper's folder.
    fn lead(&self, run: &Run, group: &Group, claim: Option<Claim>, packs: Vec<Vec<(u64, u64)>>) -> Result<Peers> {
        let (core, db) = (&**run.core, &run.core.store.db);
        let steering = Steering { changes: core.trainer.changes.clone(), kept: Some(db.dir().clone()) };
        group.topics.answer_on(Topic::Steering, Arc::new(steering));
        group.topics.answer_on(Topic::Journal, Arc::new(JournalSource(db.clone())));
        let hosts = group.folders.clone().zip(group.pulse.clone()).map(|(folders, pulse)| {
            (0..).zip(packs).for_each(|(rank, own)| _ = folders.add(rank, own.into_iter().map(|(id, _)| id)));
            Arc::new(Hosts::new(db.clone(), folders, pulse))
        });
        hosts.iter().try_for_each(|hosts| hosts.release())?;
        claim.map_or(Ok(()), |claim| self.start_mirror(run, claim, hosts.clone()))?;
        if let Some(watcher) = core.watcher() {
            let dispatch = Arc::new(Dispatch::new(db.clone(), watcher.clone(), hosts.clone()));
            if hosts.is_some() {
                let dispatch = Arc::downgrade(&dispatch);
                await_uploads(db.dir(), move |pack| dispatch.upgrade().map_or(Ok(()), |it| it.await_upload(pack)));
            }
            group.topics.answer_on(Topic::Mirror, dispatch);
        }
        Ok(Peers { are_apart: hosts.is_some(), hosts, informed: None })
    }
}

struct Opened {
    run: Run,
    claim: Option<Claim>,
    /// The rank that holds the lock of this one's folder.
    keeper: u32,
    kept: Option<Keeper>,
    copy: Option<Arc<JournalCopy>>,
}

fn take_seat(destination: &Destination, group: &Group, (job, url): &Job) -> Result<Seat> {
    let (dir, own_url) = (&destination.dir, destination.bucket.as_ref().map(|bucket| bucket.url()));
    if group.rank() == 0 || keeper_of(dir, *job) == Some(0) {
        return Ok(Seat::First);
    }
    let remedy = match url {
        None => "give the run a mirror",
        Some(_) if own_url != *url => "give every rank the same mirror",
        Some(_) if group.pulse.is_none() => "give the transport a background",
        Some(_) => {
            return match migrations::lock(dir) {
                Err(locked @ Error::Locked { .. }) => Ok(Seat::Guest(locked)),
                lock => lock.and_then(|lock| mark(dir, *job, group.rank()).map(|()| Seat::Keeper(lock))),
            };
        }
    };
    Err(Error::Invalid(format!(
        "{} is not the folder that rank 0 opened; {remedy}, or use one folder on a shared file system",
        dir.root.display()
    )))
}

fn join_history(run: &Run, group: &Group, job: u64) {
    let (history, topics) = (&run.core.history, &group.topics);
    match (&group.pulse, group.rank()) {
        (Some(_), 0) => topics.answer_on(Topic::History, Arc::new(Inlet::new(history.clone()))),
        (Some(pulse), _) => {
            let outbox = Arc::new(Outbox::new(pulse.clone()));
            topics.report_on(Topic::History, outbox.clone());
            let _ = history.relay.set(outbox);
        }
        (None, rank) => {
            let files = Arc::new(FileRelay::new(history, job));
            let _ = history.relay.set(files.clone());
            if rank == 0 { topics.answer_on(Topic::History, files) } else { topics.report_on(Topic::History, files) }
        }
    }
}

/// Gives another rank than 0 its ends of the remaining topics.
fn follow_mirror(
    run: &Run,
    group: &Group,
    (keeper, copy): (Option<Keeper>, Option<Arc<JournalCopy>>),
    mirror: Option<(String, MirrorNote)>,
    are_apart: bool,
) -> Peers {
    let dir = run.core.store.db.dir();
    let steering = Steering { changes: run.core.trainer.changes.clone(), kept: keeper.as_ref().map(|_| dir.clone()) };
    group.topics.report_on(Topic::Steering, Arc::new(steering));
    copy.into_iter().for_each(|copy| group.topics.report_on(Topic::Journal, copy));
    let informed =
        group.pulse.clone().zip(mirror).map(|(pulse, (url, note))| Arc::new(Informed::new(pulse, url, note)));
    if let Some(informed) = informed.clone() {
        group.topics.report_on(Topic::Mirror, Arc::new(FollowerEnd { informed: informed.clone(), keeper }));
        if are_apart {
            await_uploads(dir, move |_| informed.wait());
        }
    }
    Peers { are_apart, hosts: None, informed }
}

/// Has a read that finds a pack nowhere call `wait`, and try again.
fn await_uploads(dir: &RunDir, wait: impl Fn(u64) -> Result<()> + Send + Sync + 'static) {
    if let Some(remote) = &dir.remote {
        let _ = remote.uploads.set(Box::new(wait));
    }
}
