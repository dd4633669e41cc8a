//! A sled database of typed trees, and the one function that changes it.

use std::collections::{BTreeMap, HashMap};
use std::mem::ManuallyDrop;
use std::ops::RangeBounds;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sled::Transactional;
use sled::transaction::ConflictableTransactionError;
use twox_hash::XxHash3_64;

use super::closed;
use crate::format::codec::{Record, Stored, checksum, encode};
use crate::format::keys::Key;
use crate::format::records::{Applied, ArchivedChange, Change, Entry, Head, Summary};
use crate::format::tables::{NAMES, Table};
use crate::store::fs::process::note_sled_in_use;
use crate::store::fs::seam::{Disk, FileSystem};
use crate::{Error, Result};

const CACHE_BYTES: u64 = 32 << 20;
/// The key, in sled's default tree, of the [`Applied`] record.
const APPLIED: &str = "applied";
/// Dropping a database writes its buffers, and never returns if the disk is full.
const ROOM_TO_CLOSE_BYTES: u64 = 4 << 20;
/// sled frees nothing while a transaction is open, and leaves kilobytes behind for each change.
const TRANSACTION_CHANGES: usize = 512;
const MISMATCH: &str = "it does not match the journal's digests";
const IMAGE_ENTRY_BYTES: usize = 4 << 20;

pub(crate) struct Trees {
    /// The typed trees, then the default tree. Leaked after a failure, since sled may then hang.
    trees: ManuallyDrop<(Vec<sled::Tree>, sled::Db)>,
    path: PathBuf,
    failed: AtomicBool,
    /// Whether a clean close is noted, so that the files may be opened again.
    pub reusable: bool,
    /// `None` in a new database.
    pub applied: Option<Applied>,
}

/// A consistent, typed view of the trees.
#[derive(Clone, Copy)]
pub(crate) struct View<'a>(&'a Trees);

impl Trees {
    /// Opens a database, creating the trees that it lacks. A `temporary` one is never synced.
    pub fn open(path: &Path, temporary: bool) -> Result<Self> {
        note_sled_in_use();
        closed::withdraw(path);
        let config =
            sled::Config::new().path(path).temporary(temporary).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let opened = catch_unwind(AssertUnwindSafe(|| {
            let db = ManuallyDrop::new(config.open()?);
            let mut trees = ManuallyDrop::new(Vec::new());
            for name in NAMES {
                trees.push(db.open_tree(name)?);
            }
            trees.push(sled::Tree::clone(&db));
            let applied = db.get(APPLIED)?.and_then(Record::<Applied>::from_sled).map(|record| record.owned());
            let trees = ManuallyDrop::new((ManuallyDrop::into_inner(trees), ManuallyDrop::into_inner(db)));
            sled::Result::Ok(Trees {
                trees,
                path: path.to_owned(),
                failed: AtomicBool::new(false),
                reusable: !temporary,
                applied,
            })
        }));
        match opened {
            Ok(Ok(trees)) => Ok(trees),
            Ok(Err(error)) => Err(Error::damaged(path, error.to_string())),
            Err(_) => Err(Error::damaged(path, "sled cannot open it")),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether sled has failed, or has returned a value that is not a record.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    /// Runs a query. A panic in it is a bug of ours, since those of sled are caught where sled is called.
    pub fn read<T>(&self, query: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(|| query(View(self))))
            .unwrap_or_else(|panic| Err(Error::panicked(&self.path, panic)))
    }

    /// Whether every tree holds exactly what was applied to it.
    pub fn is_whole(&self) -> bool {
        let actual = self.read(|view| {
            (0..NAMES.len())
                .map(|tree| view.raw(tree).try_fold(0, |sum, item| item.map(|(key, value)| sum ^ digest(&key, &value))))
                .collect::<Result<Vec<u64>>>()
        });
        actual.is_ok_and(|actual| actual == self.digests())
    }

    /// The entry that makes `changes`, with the digests that will result. It takes them if it succeeds.
    pub fn entry(&self, changes: &mut Vec<Change>, summary: Summary) -> Result<Record<Entry>> {
        let digests = self.read(|_| {
            let (before, mut after) = (self.digests(), BTreeMap::new());
            let mut current = HashMap::new();
            for Change { tree, key, value } in changes.iter() {
                let new = value.as_ref().map_or(0, |value| digest(key, value));
                let old = match current.insert((tree, key), new) {
                    Some(old) => old,
                    None => self.sled(|| self.tree(*tree).get(key))?.map_or(0, |old| digest(key, &old)),
                };
                *after.entry(*tree).or_insert(before[usize::from(*tree)]) ^= old ^ new;
            }
            Ok(after.into_iter().collect())
        })?;
        Ok(Record::of(&Entry { changes: std::mem::take(changes), digests, summary }))
    }

    /// Applies consecutive entries that end at `head`, in one transaction unless they are large.
    ///
    /// The last transaction notes the head, so trees that stop half-way do not match their digests.
    pub fn apply(&mut self, run: u64, entries: &[Record<Entry>], head: Head) -> Result<()> {
        let (mut digests, mut expected) = (self.digests(), self.digests());
        for pair in entries.iter().flat_map(|entry| entry.digests.iter()) {
            *expected.get_mut(usize::from(pair.0)).ok_or_else(|| self.fail(MISMATCH))? = pair.1.to_native();
        }
        let (applied, mut changes) = (
            Applied { run, head, digests: expected },
            entries.iter().flat_map(|entry| entry.changes.iter()).peekable(),
        );
        loop {
            let part: Vec<_> = changes.by_ref().take(TRANSACTION_CHANGES).collect();
            let last = changes.peek().is_none();
            digests = self.transact(&part, &digests, last.then_some(&applied))?;
            if last {
                self.applied = Some(applied);
                return Ok(());
            }
        }
    }

    /// Returns the digests after `changes`. With `applied`, they must be its digests, and it is stored.
    fn transact(&self, changes: &[&ArchivedChange], before: &[u64], applied: Option<&Applied>) -> Result<Vec<u64>> {
        let transaction = |trees: &Vec<sled::transaction::TransactionalTree>| {
            let mut digests = before.to_vec();
            for change in changes {
                let (index, key) = (usize::from(change.tree), change.key.as_slice());
                let sum = digests.get_mut(index).ok_or(ConflictableTransactionError::Abort(MISMATCH))?;
                let old = match change.value.as_deref() {
                    Some(value) => {
                        *sum ^= digest(key, value);
                        trees[index].insert(key, value)?
                    }
                    None => trees[index].remove(key)?,
                };
                *sum ^= old.map_or(0, |old| digest(key, &old));
            }
            match applied {
                Some(applied) if applied.digests != digests => {
                    return Err(ConflictableTransactionError::Abort(MISMATCH));
                }
                Some(applied) => _ = trees[NAMES.len()].insert(APPLIED, encode(applied).as_slice())?,
                None => {}
            }
            Ok(digests)
        };
        self.sled(|| self.trees.0.as_slice().transaction(transaction))
    }

    /// Emits entries that build these trees from nothing. Fails if the trees are not whole.
    pub fn image(&self, summary: Summary, emit: &mut dyn FnMut(Record<Entry>) -> Result<()>) -> Result<()> {
        self.read(|view| {
            let (mut digests, mut changes, mut bytes) = (vec![0; NAMES.len()], Vec::new(), 0);
            let mut flush = |changes, digests: &[u64]| {
                emit(Record::of(&Entry { changes, digests: (0..).zip(digests.iter().copied()).collect(), summary }))
            };
            for tree in 0..NAMES.len() {
                for item in view.raw(tree) {
                    let (key, value) = item?;
                    digests[tree] ^= digest(&key, &value);
                    bytes += size_of::<Change>() + key.len() + value.len();
                    changes.push(Change { tree: tree as u8, key: key.to_vec(), value: Some(value.to_vec()) });
                    if bytes >= IMAGE_ENTRY_BYTES {
                        flush(std::mem::take(&mut changes), &digests)?;
                        bytes = 0;
                    }
                }
            }
            if digests != self.digests() {
                return Err(self.fail("it does not match its digests"));
            }
            flush(changes, &digests)
        })
    }

    fn digests(&self) -> Vec<u64> {
        self.applied.as_ref().map_or_else(|| vec![0; NAMES.len()], |applied| applied.digests.clone())
    }

    fn tree(&self, id: u8) -> &sled::Tree {
        &self.trees.0[usize::from(id)]
    }

    /// Calls sled, which can also panic on files that are damaged.
    fn sled<T, E: ToString>(&self, call: impl FnOnce() -> Result<T, E>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(call))
            .map_err(|_| self.fail("sled cannot read it"))?
            .map_err(|error| self.fail(error))
    }

    fn fail(&self, reason: impl ToString) -> Error {
        self.failed.store(true, Relaxed);
        Error::damaged(&self.path, reason.to_string())
    }
}

impl Drop for Trees {
    fn drop(&mut self) {
        let cramped = Disk.free_bytes(&self.path).is_ok_and(|free| free < ROOM_TO_CLOSE_BYTES);
        if !self.has_failed() && !cramped {
            // SAFETY: the field is not used again, since `self` is being dropped.
            let trees = unsafe { ManuallyDrop::take(&mut self.trees) };
            if catch_unwind(AssertUnwindSafe(|| drop(trees))).is_ok() && self.reusable {
                let _ = closed::note(&self.path);
            }
        }
    }
}

impl<'a> View<'a> {
    pub fn get<K: Key, V: Stored>(self, table: Table<K, V>, key: &K) -> Result<Option<Record<V>>> {
        let key = key.encode();
        self.0.sled(|| self.0.tree(table.id).get(key))?.map(|value| self.record(value)).transpose()
    }

    /// The rows with keys in `range`, in order.
    pub fn range<K: Key, V: Stored, R: RangeBounds<K>>(
        self,
        table: Table<K, V>,
        range: R,
    ) -> impl DoubleEndedIterator<Item = Result<(K, Record<V>)>> + use<'a, K, V, R> {
        let bounds = (range.start_bound().map(K::encode), range.end_bound().map(K::encode));
        Rows(self.0, self.0.tree(table.id).range(bounds)).map(move |item| {
            let (key, value) = item?;
            Ok((self.key(&key)?, self.record(value)?))
        })
    }

    /// Copies out a whole table.
    pub fn all<K: Key, V: Stored>(self, table: Table<K, V>) -> Result<Vec<(K, V)>> {
        self.range(table, ..).map(|row| row.map(|(key, record)| (key, record.owned()))).collect()
    }

    /// A table's keys. No record is looked at.
    pub fn keys<K: Key, V>(self, table: Table<K, V>) -> Result<Vec<K>> {
        self.raw(table.id.into()).map(|row| self.key(&row?.0)).collect()
    }

    pub fn summary(self) -> Summary {
        self.0.applied.as_ref().map(|applied| applied.head.summary).unwrap_or_default()
    }

    fn raw(self, tree: usize) -> impl Iterator<Item = Result<(sled::IVec, sled::IVec)>> {
        Rows(self.0, self.0.trees.0[tree].iter())
    }

    fn key<K: Key>(self, mut bytes: &[u8]) -> Result<K> {
        K::read(&mut bytes).ok_or_else(|| self.0.fail("it holds a malformed key"))
    }

    fn record<V: Stored>(self, value: sled::IVec) -> Result<Record<V>> {
        Record::from_sled(value).ok_or_else(|| self.0.fail("it holds a malformed record"))
    }
}

/// One of sled's iterators, with its failures noted in the trees.
struct Rows<'a>(&'a Trees, sled::Iter);

impl Iterator for Rows<'_> {
    type Item = Result<(sled::IVec, sled::IVec)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.sled(|| self.1.next().transpose()).transpose()
    }
}

impl DoubleEndedIterator for Rows<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.0.sled(|| self.1.next_back().transpose()).transpose()
    }
}

/// One row's part in its tree's digest, which is the XOR over all rows.
fn digest(key: &[u8], value: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(checksum(key), value)
}
