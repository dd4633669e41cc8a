//! Typed trees, in sled or in memory, and the one function that changes them.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Bound, RangeBounds};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use sled::IVec;
use twox_hash::XxHash3_64;

use super::sled_trees::SledTrees;
use crate::format::codec::{Record, Stored, checksum};
use crate::format::keys::Key;
use crate::format::records::{Applied, Change, Entry, Head, Summary};
use crate::format::tables::{NAMES, Table};
use crate::store::batch::Batch;
use crate::{Error, Result};

const IMAGE_ENTRY_BYTES: usize = 256 << 10;

enum Rows {
    Sled(SledTrees),
    /// An `IVec` is only a shared buffer, and needs no database.
    Memory(Vec<BTreeMap<IVec, IVec>>),
}

pub(crate) struct Trees {
    rows: Rows,
    /// The file that is blamed for a row that makes no sense.
    source: PathBuf,
    /// `None` in new trees.
    pub applied: Option<Applied>,
}

/// A consistent, typed view of the trees.
#[derive(Clone, Copy)]
pub(crate) struct View<'a>(&'a Trees);

type RawRows<'a> = Box<dyn DoubleEndedIterator<Item = Result<(IVec, IVec)>> + 'a>;

impl Trees {
    /// Empty trees for the rows of this journal.
    pub fn in_memory(journal: PathBuf) -> Self {
        Trees { rows: Rows::Memory(vec![BTreeMap::new(); NAMES.len()]), source: journal, applied: None }
    }

    /// Opens or creates a sled database. The caller has claimed sled.
    pub fn in_sled(path: &Path) -> Result<Self> {
        let (trees, mut applied) = SledTrees::open(path)?;
        // An earlier format had fewer trees.
        applied.iter_mut().for_each(|applied| applied.digests.resize(NAMES.len(), 0));
        Ok(Trees { rows: Rows::Sled(trees), source: path.into(), applied })
    }

    pub fn is_in_sled(&self) -> bool {
        matches!(self.rows, Rows::Sled(_))
    }

    pub fn has_failed(&self) -> bool {
        matches!(&self.rows, Rows::Sled(trees) if trees.has_failed())
    }

    /// Says whether it leaves files that sled may open again.
    pub fn close(self) -> bool {
        if let Rows::Sled(mut trees) = self.rows { trees.close() } else { false }
    }

    /// Runs a query. A panic in it is a bug of ours, since those of sled are caught where sled is called.
    pub fn read<T>(&self, query: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(|| query(View(self))))
            .unwrap_or_else(|panic| Err(Error::panicked(&self.source, panic)))
    }

    /// Whether every tree holds exactly what was applied to it.
    pub fn is_whole(&self) -> bool {
        let sum = |tree| self.all(tree).try_fold(0, |sum, item| item.map(|(key, value)| sum ^ digest(&key, &value)));
        (0..NAMES.len()).map(sum).collect::<Result<Vec<u64>>>().is_ok_and(|actual| actual == self.digests())
    }

    /// The entry that makes `changes`, with the digests that will result. It takes them if it succeeds.
    ///
    /// Also returns the size of the rows that they replace or remove.
    pub fn entry(&self, changes: &mut Vec<Change>, summary: Summary) -> Result<(Record<Entry>, u64)> {
        let (before, mut after, mut current, mut replaced) = (self.digests(), BTreeMap::new(), HashMap::new(), 0);
        for Change { tree, key, value } in changes.iter() {
            let index = usize::from(*tree);
            let sum = after.entry(*tree).or_insert(*before.get(index).ok_or_else(|| self.fail(NO_SUCH_TREE))?);
            let new = value.as_ref().map_or(0, |value| digest(key, value));
            let old = match current.insert((tree, key), new) {
                Some(old) => old,
                None => {
                    let old = self.get(index, key)?.inspect(|old| replaced += (key.len() + old.len()) as u64);
                    old.map_or(0, |old| digest(key, &old))
                }
            };
            *sum ^= old ^ new;
        }
        let digests = after.into_iter().collect();
        Ok((Record::of(&Entry { changes: std::mem::take(changes), digests, summary }), replaced))
    }

    /// Applies consecutive entries that end at `head`.
    pub fn apply(&mut self, run: u64, entries: &[Record<Entry>], head: Head) -> Result<()> {
        let (before, mut digests) = (self.digests(), self.digests());
        for pair in entries.iter().flat_map(|entry| entry.digests.iter()) {
            *digests.get_mut(usize::from(pair.0)).ok_or_else(|| self.fail(NO_SUCH_TREE))? = pair.1.to_native();
        }
        let (applied, changes) = (Applied { run, head, digests }, entries.iter().flat_map(|it| it.changes.iter()));
        match &mut self.rows {
            Rows::Sled(trees) => trees.apply(changes, before, &applied)?,
            // The entries have passed their checksums, and no file lies between them and these rows.
            Rows::Memory(trees) => {
                for change in changes {
                    let tree = trees.get_mut(usize::from(change.tree));
                    let tree = tree.ok_or_else(|| Error::damaged(&self.source, NO_SUCH_TREE))?;
                    match change.value.as_deref() {
                        Some(value) => tree.insert(change.key.as_slice().into(), value.into()),
                        None => tree.remove(change.key.as_slice()),
                    };
                }
            }
        }
        self.applied = Some(applied);
        Ok(())
    }

    /// Emits entries that build these trees from nothing. Fails if the trees are not whole.
    pub fn image(&self, summary: Summary, emit: &mut dyn FnMut(Record<Entry>) -> Result<()>) -> Result<()> {
        let (mut digests, mut changes, mut bytes) = (vec![0; NAMES.len()], Vec::new(), 0);
        let mut flush = |changes, digests: &[u64]| {
            emit(Record::of(&Entry { changes, digests: (0..).zip(digests.iter().copied()).collect(), summary }))
        };
        for tree in 0..NAMES.len() {
            for item in self.all(tree) {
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
    }

    fn digests(&self) -> Vec<u64> {
        self.applied.as_ref().map_or_else(|| vec![0; NAMES.len()], |applied| applied.digests.clone())
    }

    fn get(&self, tree: usize, key: &[u8]) -> Result<Option<IVec>> {
        match &self.rows {
            Rows::Sled(trees) => trees.get(tree, key),
            Rows::Memory(trees) => Ok(trees[tree].get(key).cloned()),
        }
    }

    fn range(&self, tree: usize, (start, end): (Bound<Vec<u8>>, Bound<Vec<u8>>)) -> RawRows<'_> {
        match &self.rows {
            Rows::Sled(trees) => Box::new(trees.range(tree, (start, end))),
            Rows::Memory(trees) => {
                let rows =
                    trees[tree].range::<[u8], _>((start.as_ref().map(|it| &it[..]), end.as_ref().map(|it| &it[..])));
                Box::new(rows.map(|(key, value)| Ok((key.clone(), value.clone()))))
            }
        }
    }

    fn all(&self, tree: usize) -> RawRows<'_> {
        self.range(tree, (Bound::Unbounded, Bound::Unbounded))
    }

    fn fail(&self, reason: &str) -> Error {
        match &self.rows {
            Rows::Sled(trees) => trees.fail(reason),
            Rows::Memory(_) => Error::damaged(&self.source, reason),
        }
    }
}

const NO_SUCH_TREE: &str = "an entry names a tree that does not exist";

impl<'a> View<'a> {
    pub fn get<K: Key, V: Stored>(self, table: Table<K, V>, key: &K) -> Result<Option<Record<V>>> {
        self.0.get(table.id.into(), &key.encode())?.map(|value| self.record(value)).transpose()
    }

    /// The rows with keys in `range`, in order.
    pub fn range<K: Key, V: Stored, R: RangeBounds<K>>(
        self,
        table: Table<K, V>,
        range: R,
    ) -> impl DoubleEndedIterator<Item = Result<(K, Record<V>)>> + use<'a, K, V, R> {
        let bounds = (range.start_bound().map(K::encode), range.end_bound().map(K::encode));
        self.0.range(table.id.into(), bounds).map(move |item| {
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
        self.0.all(table.id.into()).map(|row| self.key(&row?.0)).collect()
    }

    pub fn summary(self) -> Summary {
        self.0.applied.as_ref().map(|applied| applied.head.summary).unwrap_or_default()
    }

    /// The place in the journal that it shows.
    pub fn head(self) -> Option<Head> {
        self.0.applied.as_ref().map(|applied| applied.head)
    }

    /// The entry that would make a batch's plain changes next. Nothing is written.
    pub fn entry_for(self, mut batch: Batch) -> Result<Record<Entry>> {
        self.0.entry(&mut batch.changes, self.summary()).map(|(entry, _)| entry)
    }

    fn key<K: Key>(self, mut bytes: &[u8]) -> Result<K> {
        K::read(&mut bytes).ok_or_else(|| self.0.fail("it holds a malformed key"))
    }

    fn record<V: Stored>(self, value: IVec) -> Result<Record<V>> {
        Record::from_sled(value).ok_or_else(|| self.0.fail("it holds a malformed record"))
    }
}

/// One row's part in its tree's digest, which is the XOR over all rows.
pub(super) fn digest(key: &[u8], value: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(checksum(key), value)
}
