//! An object store in memory, behind a network that fails, delays requests, loses replies and freezes its clients.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use fastrand::Rng;
use parking_lot::Mutex;

use crate::mirror::Objects;
use crate::{Error, Result};

/// What the mirror relies on. The store can behave so that one of them has no effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Safeguard {
    /// A head is never overwritten.
    CreateOnly,
    /// A head counts only once a listing shows no higher one.
    ListAfterCreate,
    /// A writer knows its own head when the reply to its put was lost.
    KnowOwnHead,
    /// A head is published after the objects that it names are stored.
    ObjectsFirst,
    /// A writer deletes nothing that a later one has put.
    SpareLaterWriters,
}

/// What the network calls between requests.
pub trait Observer: Send + Sync {
    /// The store has changed.
    fn changed(&self);
    /// A client is frozen until this returns.
    fn frozen(&self);
}

#[derive(Clone)]
enum Change {
    Put(String, Vec<u8>),
    Create(String, Vec<u8>),
    Delete(Vec<String>),
}

pub struct Store {
    /// Each with the number of the client that put it.
    pub objects: BTreeMap<String, (usize, Vec<u8>)>,
    /// The clients that have made the highest head, in order.
    pub leaders: Vec<usize>,
    /// Whether requests meet faults.
    pub is_faulty: bool,
    pub rng: Rng,
    /// Every head that was ever made.
    heads: Vec<(usize, String, Vec<u8>)>,
    delayed: Vec<(usize, Change)>,
    removed: Option<Safeguard>,
}

impl Store {
    pub fn new(rng: Rng, removed: Option<Safeguard>) -> Self {
        let (objects, leaders, heads, delayed) = Default::default();
        Store { objects, leaders, is_faulty: true, rng, heads, delayed, removed }
    }

    /// Returns false for a head whose key is taken.
    fn apply(&mut self, client: usize, change: Change) -> bool {
        match change {
            Change::Put(key, bytes) => _ = self.objects.insert(key, (client, bytes)),
            Change::Create(key, bytes) => {
                // The test for such a server, which sends the same bytes twice, is passed all the same.
                let yields = |(_, old): &(_, Vec<u8>)| self.removed == Some(Safeguard::CreateOnly) && *old != bytes;
                if !self.objects.get(&key).is_none_or(yields) {
                    return false;
                }
                if self.heads.iter().all(|(_, other, _)| *other < key) {
                    self.leaders.push(client);
                }
                self.heads.push((client, key.clone(), bytes.clone()));
                self.objects.insert(key, (client, bytes));
            }
            Change::Delete(keys) => {
                let is_careless = self.removed == Some(Safeguard::SpareLaterWriters);
                let is_taken_along = |key: &str, owner| is_careless && owner > client && !key.contains("heads/");
                self.objects.retain(|key, (owner, _)| !keys.contains(key) && !is_taken_along(key, *owner));
            }
        }
        true
    }
}

pub struct Client {
    pub store: Arc<Mutex<Store>>,
    /// Its number, and who watches it. One without either has a sound network.
    pub writer: Option<(usize, Weak<dyn Observer>)>,
}

impl Client {
    fn one_in(&self, times: u32) -> bool {
        let mut store = self.store.lock();
        self.writer.is_some() && store.is_faulty && store.rng.u32(..times) == 0
    }

    fn tell(&self, news: fn(&dyn Observer)) {
        self.writer.iter().filter_map(|(_, observer)| observer.upgrade()).for_each(|observer| news(&*observer));
    }

    /// Time passes before a request arrives, and before its reply does.
    fn travel(&self) -> Result<()> {
        if self.one_in(30) {
            self.tell(|it| it.frozen());
        }
        if self.one_in(6) && !self.store.lock().delayed.is_empty() {
            let mut store = self.store.lock();
            let count = store.delayed.len();
            let index = store.rng.usize(..count);
            let (client, change) = store.delayed.swap_remove(index);
            store.apply(client, change);
            drop(store);
            self.tell(|it| it.changed());
        }
        if self.one_in(30) { Err(lost()) } else { Ok(()) }
    }

    fn read<T>(&self, read: impl FnOnce(&Store) -> T) -> Result<T> {
        self.travel()?;
        let answer = read(&self.store.lock());
        self.travel().map(|()| answer)
    }

    fn change(&self, change: Change) -> Result<bool> {
        self.travel()?;
        if self.one_in(20) {
            let acknowledged = self.lacks(Safeguard::ObjectsFirst) && matches!(change, Change::Put(..));
            self.store.lock().delayed.push((self.number(), change));
            return if acknowledged { Ok(true) } else { Err(lost()) };
        }
        let done = self.store.lock().apply(self.number(), change);
        self.tell(|it| it.changed());
        self.travel().map(|()| done)
    }

    fn number(&self) -> usize {
        self.writer.as_ref().map_or(0, |(number, _)| *number)
    }

    fn lacks(&self, safeguard: Safeguard) -> bool {
        self.writer.is_some() && self.store.lock().removed == Some(safeguard)
    }
}

fn lost() -> Error {
    Error::Mirror { url: "the simulated bucket".into(), detail: "no reply".into(), refused: false }
}

impl Objects for Client {
    fn get(&self, key: &str, range: Option<Range<u64>>, before: Vec<u8>) -> Result<Option<Vec<u8>>> {
        // Segments and parts are read on many threads, so a fault there would not follow from the seed.
        if let Some(Range { start, end }) = range {
            let within = |(_, bytes): &(_, Vec<u8>)| {
                [&before, &bytes[bytes.len().min(start as usize)..bytes.len().min(end as usize)]].concat()
            };
            return Ok(self.store.lock().objects.get(key).map(within));
        }
        let (own, is_forgetful) = (self.number(), self.lacks(Safeguard::KnowOwnHead));
        self.read(|store| {
            let (owner, bytes) = store.objects.get(key)?;
            let foreign = store.heads.iter().rfind(|(client, ..)| is_forgetful && *owner == own && *client != own);
            Some(foreign.map_or(bytes, |(.., bytes)| bytes).clone())
        })
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        self.change(Change::Put(key.into(), bytes)).map(drop)
    }

    fn create(&self, key: &str, bytes: Vec<u8>) -> Result<bool> {
        self.change(Change::Create(key.into(), bytes))
    }

    fn copy(&self, from: &str, to: &str) -> Result<bool> {
        self.get(from, Some(0..u64::MAX), Vec::new())?.map_or(Ok(false), |bytes| self.put(to, bytes).map(|()| true))
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let (own, is_blind) = (self.number(), self.lacks(Safeguard::ListAfterCreate));
        self.read(|store| {
            let entry =
                |key: &String, bytes: &Vec<u8>| Some((key.strip_prefix(folder)?.to_owned(), bytes.len() as u64));
            let made = store.heads.iter().filter(|(client, ..)| is_blind && *client == own);
            let believed = Vec::from_iter(made.filter_map(|(_, key, bytes)| entry(key, bytes)));
            let real = store.objects.iter().filter_map(|(key, (_, bytes))| entry(key, bytes));
            if believed.is_empty() { real.collect() } else { believed }
        })
    }

    fn folders(&self, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn delete(&self, keys: Vec<String>) -> Result<()> {
        self.change(Change::Delete(keys)).map(drop)
    }

    fn server(&self) -> Result<String> {
        Ok("simulated".into())
    }
}
