//! The entries of the list of runs. Each is kept until its run changes.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::Instant;

use lastgood::Summary;
use parking_lot::Mutex;

use super::target::{Identity, Stamp};
use crate::output::json::Json;
use crate::search::{Found, side_by_side};
use crate::standing::{Standing, fault_json};

/// A live run is opened again only after so many times as long as that took, to spare the trainer's machine.
const REST: u32 = 20;

#[derive(Default)]
pub struct Listing {
    entries: Mutex<HashMap<PathBuf, Entry>>,
    /// The damage that the answer to some request has met.
    damage: Mutex<HashMap<PathBuf, (Identity, String)>>,
}

struct Entry {
    identity: Identity,
    stamp: Stamp,
    rests_until: Instant,
    /// The fault, if the run does not open.
    standing: Result<Standing, Json>,
}

impl Listing {
    pub fn note_damage(&self, identity: &Identity, message: String) {
        self.damage.lock().insert(identity.path.clone(), (identity.clone(), message));
    }

    /// Describes each run, in order. Their paths must be real.
    pub fn describe(&self, found: &[Found]) -> Vec<Json> {
        let (entries, present) = (&mut *self.entries.lock(), HashSet::<_>::from_iter(found.iter().map(|it| &it.0)));
        entries.retain(|path, _| present.contains(path));
        let readable = found.iter().filter_map(|(path, summary)| Some((path, *summary.as_ref().ok()?)));
        let stamped = readable.map(|(path, summary)| (Identity::new(path.clone(), &summary), Stamp::new(summary)));
        let is_fresh = |(identity, stamp): &(Identity, Stamp)| {
            let old = entries.get(&identity.path).filter(|old| old.identity == *identity);
            old.is_some_and(|old| old.stamp == *stamp || Instant::now() < old.rests_until)
        };
        let stale = stamped.filter(|it| !is_fresh(it)).collect();
        entries.extend(side_by_side(stale, Entry::read).into_iter().map(|it| (it.identity.path.clone(), it)));
        let describe = |(path, summary): &Found| match summary {
            Ok(summary) => self.json(&entries[path], *summary),
            Err(error) => fault_json(path, error),
        };
        found.iter().map(describe).collect()
    }

    fn json(&self, Entry { identity, standing, .. }: &Entry, summary: Summary) -> Json {
        let met = self.damage.lock().get(&identity.path).filter(|it| it.0 == *identity).map(|it| it.1.clone());
        match standing {
            Ok(it) => Standing { summary, damage: it.damage.clone().or(met), ..it.clone() }.brief_json(&identity.path),
            Err(fault) => fault.clone(),
        }
    }
}

impl Entry {
    fn read((identity, stamp): (Identity, Stamp)) -> Self {
        let (started, path) = (Instant::now(), &identity.path);
        let standing = Standing::read(path, stamp.summary).map_err(|error| fault_json(path, &error));
        let standing = standing.map(|it| Standing { config: Default::default(), scalars: Vec::new(), ..it });
        Entry { rests_until: Instant::now() + REST * started.elapsed(), identity, stamp, standing }
    }
}
