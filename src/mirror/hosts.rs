//! Rank 0's side of a mirror that several hosts fill. It tells each folder's keeper what to upload and what to remove.
//!
//! Only rank 0 publishes heads and deletes objects. So one writer's rules keep the bucket safe for any number of hosts.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use rkyv::{Archive, Deserialize, Serialize};

use super::PATIENCE;
use super::inventory::Part;
use super::worker::{Goal, Watcher};
use crate::format::records::MirrorNote;
use crate::ranks::{Answers, Failure, Folders, Pulse};
use crate::store::Database;
use crate::wait::{POLL, Watched};
use crate::{Error, Result};

/// What a follower says of the mirror.
#[derive(Archive, Serialize, Deserialize, Default)]
pub(crate) struct Report {
    /// The number of its last wait for the mirror, while any goes on.
    pub(super) waiting: Option<u64>,
    pub(super) uploaded: Vec<(Part, Option<Fault>)>,
    /// The packs that have newly come into its folder's cache.
    pub(super) cached: Vec<u64>,
}

#[derive(Archive, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub(super) note: MirrorNote,
    /// The number of a wait that has ended, and its failure.
    pub(super) awaited: Option<(u64, Option<Failure>)>,
    pub(super) orders: Orders,
}

#[derive(Archive, Serialize, Deserialize, Default)]
pub(crate) struct Orders {
    /// It takes the place of whatever is still to be uploaded.
    pub(super) upload: Option<Vec<Part>>,
    pub(super) remove: Vec<u64>,
}

/// Why a part was not uploaded.
#[derive(Archive, Serialize, Deserialize)]
pub(crate) enum Fault {
    Bucket { detail: String, refused: bool },
    Other(Failure),
}

/// The folders other than rank 0's, as its uploader sees them.
pub(crate) struct Hosts {
    db: Arc<Database>,
    folders: Arc<Folders>,
    pulse: Arc<Pulse>,
    state: Watched<State>,
}

type Answered = Vec<(Part, Result<()>)>;

#[derive(Default)]
struct State {
    /// What each keeper has not been told yet.
    orders: HashMap<u32, Orders>,
    /// The parts that the uploader is waiting for, each with its keeper, and those that have been answered for.
    awaited: HashMap<Part, u32>,
    answered: Answered,
    /// The packs of the round under way. They outlast retention, or it could keep every checkpoint from getting through.
    held: HashSet<u64>,
    /// The keepers whose caches have bytes of each pack.
    cached: HashMap<u64, Vec<u32>>,
}

impl Hosts {
    pub fn new(db: Arc<Database>, folders: Arc<Folders>, pulse: Arc<Pulse>) -> Self {
        Hosts { db, folders, pulse, state: Watched::default() }
    }

    /// Whether a pack is another host's to upload.
    pub fn has(&self, pack: u64) -> bool {
        self.folders.holder(pack).is_some() && self.db.dir().is_remote(pack)
    }

    /// Has the packs that the run no longer names removed. The caller holds the commit lock, so none is about to be named.
    pub fn release(&self) -> Result<()> {
        let named = HashSet::<u64>::from_iter(self.db.read(|view| view.packs())?.into_iter().map(|(id, _)| id));
        self.remove(|id| !named.contains(&id));
        Ok(())
    }

    pub(super) fn remove(&self, goes: impl Fn(u64) -> bool) {
        self.state.update(|State { orders, held, cached, .. }| {
            let own = self.folders.extract(|id| goes(id) && !held.contains(&id));
            for (id, keepers) in own.into_iter().chain(cached.extract_if(|id, _| goes(*id))) {
                keepers.into_iter().for_each(|keeper| orders.entry(keeper).or_default().remove.push(id));
            }
        });
    }

    pub(super) fn hold(&self, packs: impl Iterator<Item = u64>) {
        self.state.update(|state| state.held = packs.collect());
    }

    /// Orders these uploads, in place of any earlier ones.
    pub(super) fn order(&self, parts: Vec<Part>) {
        self.state.update(|State { orders, awaited, answered, .. }| {
            answered.clear();
            awaited.drain().for_each(|(_, keeper)| orders.entry(keeper).or_default().upload = Some(Vec::new()));
            for (part, keeper) in parts.into_iter().filter_map(|part| Some((part, self.folders.holder(part.pack)?))) {
                orders.entry(keeper).or_default().upload.get_or_insert_default().push(part);
                awaited.insert(part, keeper);
            }
        });
    }

    /// Waits a moment, and returns the parts that have been answered for. `None` once all have.
    pub(super) fn answered(&self) -> Result<Option<Answered>> {
        let answered = self.state.wait_for(POLL, |state| match std::mem::take(&mut state.answered) {
            answered if answered.is_empty() => state.awaited.is_empty().then_some(None),
            answered => Some(Some(answered)),
        })?;
        if answered.is_none() {
            self.pulse.check(PATIENCE)?;
        }
        Ok(answered.unwrap_or(Some(Vec::new())))
    }

    fn error(&self, keeper: u32, fault: Fault) -> Error {
        match fault {
            Fault::Bucket { detail, refused } => {
                let url = self.db.dir().remote.as_ref().map(|remote| remote.url.clone()).unwrap_or_default();
                Error::Mirror { url, detail: format!("on the host of rank {keeper}: {detail}"), refused }
            }
            Fault::Other(failure) => failure.error(),
        }
    }
}

/// Rank 0's end of the ranks' talk about the mirror.
pub(crate) struct Dispatch {
    db: Arc<Database>,
    watcher: Watcher,
    hosts: Option<Arc<Hosts>>,
    /// The number and the goal of each rank's last wait.
    waits: Mutex<HashMap<u32, (u64, Result<Goal>)>>,
}

impl Dispatch {
    pub fn new(db: Arc<Database>, watcher: Watcher, hosts: Option<Arc<Hosts>>) -> Self {
        Dispatch { db, watcher, hosts, waits: Mutex::default() }
    }

    /// How a rank's wait has ended, if it has.
    fn outcome(&self, rank: u32, number: u64) -> Option<Result<()>> {
        let mut waits = self.waits.lock();
        if waits.get(&rank).is_none_or(|(known, _)| *known != number) {
            waits.insert(rank, (number, self.db.flush().and_then(|()| self.watcher.goal(&self.db))));
        }
        waits[&rank].1.clone().map_or_else(|error| Some(Err(error)), |goal| self.watcher.outcome(goal))
    }

    /// Waits for the mirror, if another host has this pack to upload.
    pub fn await_upload(&self, pack: u64) -> Result<()> {
        if self.hosts.as_ref().is_some_and(|hosts| hosts.has(pack)) { self.watcher.wait(&self.db) } else { Ok(()) }
    }
}

impl Answers for Dispatch {
    type Report = Report;
    type Answer = Answer;

    fn take(&self, rank: u32, report: &mut Report) -> Result<()> {
        let Some(hosts) = self.hosts.as_ref() else { return Ok(()) };
        if !report.uploaded.is_empty() || !report.cached.is_empty() {
            hosts.state.update(|state| {
                report.cached.drain(..).for_each(|id| state.cached.entry(id).or_default().push(rank));
                for (part, fault) in report.uploaded.drain(..) {
                    if state.awaited.remove(&part).is_some() {
                        state.answered.push((part, fault.map_or(Ok(()), |fault| Err(hosts.error(rank, fault)))));
                    }
                }
            });
        }
        Ok(())
    }

    fn answer(&self, rank: u32, report: Report) -> Answer {
        let failure = |outcome: Result<()>| outcome.err().map(|error| Failure::new(0, &error));
        let awaited = report.waiting.and_then(|number| Some((number, failure(self.outcome(rank, number)?))));
        let orders = self.hosts.as_ref().and_then(|hosts| hosts.state.update(|state| state.orders.remove(&rank)));
        Answer { note: self.watcher.note().brief(), awaited, orders: orders.unwrap_or_default() }
    }
}
