//! A run's objects: heads, segments of the journal, and parts of packs. None ever changes.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::address::Address;
use super::objects::{self, Objects};
use super::persist;
use crate::format::codec::{Record, Stored, aligned, encode, hash};
use crate::format::records::{FORMAT, Hash, MirrorHead};
use crate::store::{Origin, Remote};
use crate::{Error, Result};

/// Each part is an ordinary object. So there is no multipart upload to abandon, and no limit on their number.
pub(super) const PART_BYTES: u64 = 16 << 20;
const FOLDERS: [&str; 3] = ["heads/", "journal/", "packs/"];

/// Counts the signs that this process has had of a change in any bucket, so that its readers look again.
pub(super) static CHANGES: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Key {
    Head(u64),
    Segment(u64),
    /// By pack and number.
    Part(u64, u64),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Key::Head(number) => write!(f, "heads/{number:016x}"),
            Key::Segment(id) => write!(f, "journal/{id:016x}"),
            Key::Part(pack, number) => write!(f, "packs/{pack:016x}.{number:x}"),
        }
    }
}

impl Key {
    /// `None` for an object that is not ours, which is then never deleted.
    fn parse(folder: &str, name: &str) -> Option<Key> {
        let mut numbers = name.split('.').map(|number| u64::from_str_radix(number, 16).ok());
        let (first, second) = (numbers.next()??, numbers.next().flatten().unwrap_or(0));
        let written = format!("{folder}{name}");
        [Key::Head(first), Key::Segment(first), Key::Part(first, second)]
            .into_iter()
            .find(|it| it.to_string() == written)
    }
}

pub(crate) struct Bucket {
    pub address: Address,
    objects: Result<Arc<dyn Objects>>,
}

impl Bucket {
    /// It makes no request yet.
    pub fn at(address: Address) -> Arc<Self> {
        Arc::new(Bucket { objects: objects::at(&address), address })
    }

    #[cfg(test)]
    pub fn on(objects: Arc<dyn Objects>, address: Address) -> Arc<Self> {
        Arc::new(Bucket { objects: Ok(objects), address })
    }

    pub fn url(&self) -> String {
        self.address.to_string()
    }

    /// Lets no request that has gone silent last much longer than this.
    pub fn wait_at_most(&self, time: Duration) {
        self.objects.iter().for_each(|objects| objects.wait_at_most(time));
    }

    /// What a folder reads its missing packs through.
    pub(super) fn remote(self: &Arc<Self>, caches: bool) -> Option<Arc<Remote>> {
        Some(Remote::new(self.clone(), self.url(), caches))
    }

    pub(super) fn cache_folder(&self) -> Result<PathBuf> {
        self.address.cache_folder(&self.objects()?.server()?)
    }

    pub(super) fn folders(&self) -> Result<Vec<PathBuf>> {
        let mut names = self.objects()?.folders(&self.address.prefix)?;
        names.sort();
        Ok(names.iter().map(|name| self.address.join(name).to_string().into()).collect())
    }

    /// The highest head, with its number.
    pub fn newest(&self) -> Result<Option<(u64, MirrorHead)>> {
        self.newer_than(None)
    }

    /// As [`Bucket::newest`], but a head that is known is not fetched again.
    pub(super) fn newer_than(&self, known: Option<&(u64, MirrorHead)>) -> Result<Option<(u64, MirrorHead)>> {
        let mut missing = None;
        loop {
            let Some(number) = self.heads()?.pop() else { return Ok(None) };
            // A head that was closed may have been deleted, and its number used again.
            if let Some(known) = known.filter(|(own, head)| *own == number && head.live) {
                return Ok(Some(known.clone()));
            }
            match self.head(number)? {
                Some(head) => return Ok(Some((number, head))),
                None if missing.replace(number) == Some(number) => {
                    return Err(self.damage(Key::Head(number), "it is missing"));
                }
                // Its writer has published another, and deleted this one.
                None => {}
            }
        }
    }

    /// The numbers of all heads, ascending.
    pub(super) fn heads(&self) -> Result<Vec<u64>> {
        let keys = self.list(FOLDERS[0])?.into_iter();
        let mut numbers =
            Vec::from_iter(keys.filter_map(|(key, _)| if let Key::Head(it) = key { Some(it) } else { None }));
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(super) fn head(&self, number: u64) -> Result<Option<MirrorHead>> {
        let Some(bytes) = self.get(Key::Head(number), None)? else { return Ok(None) };
        match unwrap(&bytes) {
            Err(Some(found)) => Err(Error::NewerFormat { path: self.url().into(), found, supported: FORMAT }),
            head => head.map(Some).map_err(|_| self.damage(Key::Head(number), "it fails its checksum")),
        }
    }

    pub(super) fn create_head(&self, number: u64, head: &MirrorHead) -> Result<bool> {
        let created = self.objects()?.create(&self.key(Key::Head(number)), wrap(head));
        CHANGES.fetch_add(1, SeqCst);
        created
    }

    pub(super) fn segment(&self, &(id, len, expected): &(u64, u64, Hash)) -> Result<Vec<u8>> {
        match self.get(Key::Segment(id), Some(0..len))? {
            Some(bytes) if hash(&bytes) == expected => Ok(bytes),
            Some(_) => Err(self.damage(Key::Segment(id), "it fails its checksum")),
            None => Err(self.damage(Key::Segment(id), "it is missing")),
        }
    }

    /// Every segment and part, with its length.
    pub(super) fn contents(&self) -> Result<Vec<(Key, u64)>> {
        Ok([self.list(FOLDERS[1])?, self.list(FOLDERS[2])?].concat())
    }

    pub(super) fn put(&self, key: Key, bytes: Vec<u8>) -> Result<()> {
        self.objects()?.put(&self.key(key), bytes)
    }

    /// Has the server copy another run's object. Returns false if that run lacks it, or is in another bucket.
    pub(super) fn copy_from(&self, other: &Address, key: Key) -> Result<bool> {
        let from = format!("{}{key}", other.prefix);
        Ok(other.root() == self.address.root() && self.objects()?.copy(&from, &self.key(key))?)
    }

    pub(super) fn delete(&self, keys: &[Key]) -> Result<()> {
        self.objects()?.delete(keys.iter().map(|key| self.key(*key)).collect())
    }

    pub(super) fn remove_unfinished(&self) -> Result<()> {
        let objects = self.objects()?;
        FOLDERS.iter().for_each(|folder| objects.remove_unfinished(&format!("{}{folder}", self.address.prefix)));
        Ok(())
    }

    pub(super) fn failure(&self, detail: impl Into<String>, refused: bool) -> Error {
        Error::Mirror { url: self.url(), detail: detail.into(), refused }
    }

    fn objects(&self) -> Result<&dyn Objects> {
        self.objects.as_deref().map_err(Error::clone)
    }

    fn key(&self, key: Key) -> String {
        format!("{}{key}", self.address.prefix)
    }

    fn get(&self, key: Key, range: Option<Range<u64>>) -> Result<Option<Vec<u8>>> {
        self.objects()?.get(&self.key(key), range, Vec::new())
    }

    fn list(&self, folder: &str) -> Result<Vec<(Key, u64)>> {
        let objects = self.objects()?.list(&format!("{}{folder}", self.address.prefix))?;
        Ok(objects.iter().filter_map(|(name, len)| Some((Key::parse(folder, name)?, *len))).collect())
    }

    fn damage(&self, key: Key, fault: &str) -> Error {
        Error::damaged(format!("{}/{key}", self.address), fault)
    }
}

impl Origin for Bucket {
    fn fetch(&self, pack: u64, range: Range<u64>) -> Result<Vec<u8>> {
        persist(|_| {
            // Allocated here, and once: the allocator would keep a high-water mark for each of the network's threads.
            let (mut all, mut offset) =
                (Vec::with_capacity((range.end - range.start).min(PART_BYTES) as usize), range.start);
            while offset < range.end && offset - range.start == all.len() as u64 {
                let (key, start) = (Key::Part(pack, offset / PART_BYTES), offset % PART_BYTES);
                let len = (range.end - offset).min(PART_BYTES - start);
                match self.objects()?.get(&self.key(key), Some(start..start + len), all)? {
                    Some(more) => (all, offset) = (more, offset + len),
                    None => {
                        CHANGES.fetch_add(1, SeqCst);
                        // What came before a missing part may be all that the caller needs.
                        return if offset > range.start {
                            self.fetch(pack, range.start..offset)
                        } else {
                            Ok(Vec::new())
                        };
                    }
                }
            }
            Ok(all)
        })
    }

    fn name(&self, pack: u64, offset: u64) -> PathBuf {
        format!("{}/{}", self.address, Key::Part(pack, offset / PART_BYTES)).into()
    }
}

/// A record with its format before it, and the hash of both after it.
pub(super) fn wrap<T: Stored>(record: &T) -> Vec<u8> {
    let bytes = [&FORMAT.to_le_bytes()[..], &encode(record)].concat();
    [&bytes[..], &hash(&bytes)].concat()
}

/// It fails with the record's format if that is newer, and else with `None`.
pub(super) fn unwrap<T: Stored>(bytes: &[u8]) -> Result<T, Option<u32>> {
    let (bytes, _) = bytes.split_last_chunk().filter(|(bytes, expected)| hash(bytes) == **expected).ok_or(None)?;
    match bytes.split_first_chunk().map(|(format, record)| (u32::from_le_bytes(*format), record)).ok_or(None)? {
        (found, _) if found > FORMAT => Err(Some(found)),
        (_, record) => Record::<T>::new(aligned(record)).map(|record| record.owned()).ok_or(None),
    }
}
