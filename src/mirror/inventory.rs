//! What a writer knows to be in the bucket, and which of that it may delete.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::bucket::{Bucket, Key, PART_BYTES};
use crate::Result;

/// A part of a pack.
#[derive(Clone, Copy, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Part {
    pub pack: u64,
    pub offset: u64,
    pub len: u64,
}

impl Part {
    pub(super) fn key(&self) -> Key {
        Key::Part(self.pack, self.offset / PART_BYTES)
    }
}

/// It is listed once, before the writer's first image is confirmed. So it holds no object of a later writer.
pub(super) struct Inventory {
    /// The length of each object, or `None` if its put has not been acknowledged.
    objects: HashMap<Key, Option<u64>>,
    /// When each was found to be no longer needed.
    unneeded: BTreeMap<Key, Instant>,
}

impl Inventory {
    pub fn list(bucket: &Bucket) -> Result<Self> {
        let objects = bucket.contents()?.into_iter().map(|(key, len)| (key, Some(len))).collect();
        Ok(Inventory { objects, unneeded: BTreeMap::new() })
    }

    /// Notes the outcome of a put. One that has failed may still have left an object to delete.
    pub fn add(&mut self, key: Key, len: u64, acknowledged: bool) {
        self.objects.insert(key, acknowledged.then_some(len));
    }

    /// The parts of a pack that the bucket lacks.
    pub fn missing(&self, (pack, len): (u64, u64)) -> impl Iterator<Item = Part> {
        let part = move |offset| Part { pack, offset, len: PART_BYTES.min(len - offset) };
        (0..len).step_by(PART_BYTES as usize).map(part).filter(|it| self.objects.get(&it.key()) != Some(&Some(it.len)))
    }

    pub fn missing_bytes(&self, packs: impl IntoIterator<Item = (u64, u64)>) -> u64 {
        packs.into_iter().flat_map(|pack| self.missing(pack)).map(|part| part.len).sum()
    }

    /// Marks the objects that a confirmed image does not need. No later image can, since ids never come back.
    pub fn keep_only(&mut self, needed: impl Fn(Key) -> bool) {
        let unneeded = Vec::from_iter(self.objects.extract_if(|key, _| !needed(*key)).map(|(key, _)| key));
        self.discard(unneeded);
    }

    pub fn discard(&mut self, keys: impl IntoIterator<Item = Key>) {
        keys.into_iter().for_each(|key| _ = self.unneeded.entry(key).or_insert_with(Instant::now));
    }

    /// Deletes what has not been needed for as long as `grace`, in which readers finish with it.
    pub fn sweep(&mut self, bucket: &Bucket, grace: Duration) -> Result<()> {
        /// As many as S3 deletes with one request.
        const AT_ONCE: usize = 1000;
        let due =
            Vec::from_iter(self.unneeded.iter().filter(|(_, since)| since.elapsed() >= grace).map(|(key, _)| *key));
        for keys in due.chunks(AT_ONCE) {
            bucket.delete(keys)?;
            keys.iter().for_each(|key| _ = self.unneeded.remove(key));
        }
        Ok(())
    }
}
