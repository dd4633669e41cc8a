//! Keeps what was read of a run until the run changes, within a bound on memory.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use lru::LruCache;
use parking_lot::Mutex;

use super::target::{Identity, Stamp, Target};

const MAX_BYTES: usize = 1 << 30;
const MAX_ENTRIES: usize = 20_000;
/// A live run's answer that takes longer than this is kept for a few times as long, to spare the trainer's machine.
const COSTLY: Duration = Duration::from_millis(250);
const MAX_REST: Duration = Duration::from_secs(10);

pub trait Cached: Clone + Send + Sync + 'static {
    /// Whether it may lag behind a live run if it is costly. Nothing else that is cached may be made from such a value.
    const MAY_LAG: bool = false;

    /// Roughly the memory that it holds.
    fn bytes(&self) -> usize;
}

impl Cached for String {
    const MAY_LAG: bool = true;

    fn bytes(&self) -> usize {
        self.capacity()
    }
}

struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    stamp: Stamp,
    /// The timeline's attempts. A resume changes them.
    spans: BTreeMap<u32, u64>,
    rests_until: Instant,
}

type Key = (Identity, Option<u32>, String);
/// Locked while its value is being made, so that it is made once.
type Slot = Arc<Mutex<Option<Entry>>>;

pub struct Cache(Mutex<Slots>);

struct Slots {
    sized: LruCache<Key, (Slot, usize)>,
    bytes: usize,
}

impl Default for Cache {
    fn default() -> Self {
        Cache(Mutex::new(Slots { sized: LruCache::unbounded(), bytes: 0 }))
    }
}

impl Cache {
    fn slot(&self, key: &Key) -> Slot {
        self.0.lock().sized.get_or_insert(key.clone(), Default::default).0.clone()
    }

    /// Notes a slot's size, and drops the oldest until all fit. The newest stays, whatever its size.
    fn weigh(&self, key: &Key, bytes: usize) {
        let slots = &mut *self.0.lock();
        if let Some((_, size)) = slots.sized.get_mut(key) {
            let bytes = bytes + key.2.len();
            slots.bytes = slots.bytes - std::mem::replace(size, bytes) + bytes;
        }
        while (slots.bytes > MAX_BYTES && slots.sized.len() > 1) || slots.sized.len() > MAX_ENTRIES {
            slots.bytes -= slots.sized.pop_lru().map_or(0, |(_, (_, size))| size);
        }
    }
}

impl Target<'_> {
    /// The value with this name. `make` gets the old one if all that has happened since is more training.
    pub fn cached<T: Cached>(&self, name: String, make: impl FnOnce(Option<T>) -> Result<T>) -> Result<Arc<T>> {
        let (cache, key) = (&self.viewer.cache, (self.identity.clone(), self.attempt, name));
        let slot = cache.slot(&key);
        let mut slot = slot.lock();
        let fresh = |it: &&Entry| it.stamp == self.stamp || (self.is_live() && Instant::now() < it.rests_until);
        if let Some(value) = slot.as_ref().filter(fresh).and_then(|entry| entry.value.clone().downcast().ok()) {
            return Ok(value);
        }
        let old = slot.take();
        let outcome = self.renew(old, make).map(|(value, entry)| {
            *slot = Some(entry);
            value
        });
        cache.weigh(&key, outcome.as_ref().map_or(0, |value| value.bytes()));
        outcome
    }

    fn renew<T: Cached>(
        &self,
        old: Option<Entry>,
        make: impl FnOnce(Option<T>) -> Result<T>,
    ) -> Result<(Arc<T>, Entry)> {
        let (spans, started) = (self.timeline()?.last_steps()?, Instant::now());
        let grown = |it: &Entry| it.stamp.summary.status == self.stamp.summary.status && it.spans == spans;
        let old = old.filter(|it| self.is_live() && grown(it)).and_then(|it| it.value.downcast().ok());
        let value = Arc::new(make(old.map(Arc::unwrap_or_clone))?);
        let cost = started.elapsed();
        let rest = if T::MAY_LAG && cost > COSTLY { MAX_REST.min(3 * cost) } else { Duration::ZERO };
        Ok((value.clone(), Entry { value, stamp: self.stamp, spans, rests_until: Instant::now() + rest }))
    }
}
