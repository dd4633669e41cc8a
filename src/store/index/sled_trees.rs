//! The trees in `db/`. Every call to sled is made here, since any of them can fail or panic.

use std::mem::ManuallyDrop;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sled::transaction::ConflictableTransactionError;
use sled::{IVec, Transactional};

use super::trees::digest;
use crate::format::codec::{Record, encode};
use crate::format::records::{Applied, ArchivedChange};
use crate::format::tables::NAMES;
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

pub(super) struct SledTrees {
    /// The typed trees, then the default tree. Leaked after a failure, since sled may then hang.
    trees: ManuallyDrop<Option<(Vec<sled::Tree>, sled::Db)>>,
    path: PathBuf,
    failed: AtomicBool,
}

impl SledTrees {
    /// Opens a database, creating the trees that it lacks. Also returns how much of the journal it holds.
    pub fn open(path: &Path) -> Result<(Self, Option<Applied>)> {
        let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let mut own = SledTrees { trees: ManuallyDrop::new(None), path: path.into(), failed: AtomicBool::new(false) };
        let (trees, applied) = own.call(|| {
            let db = ManuallyDrop::new(config.open()?);
            let mut trees = ManuallyDrop::new(Vec::new());
            for name in NAMES {
                trees.push(db.open_tree(name)?);
            }
            trees.push(sled::Tree::clone(&db));
            let applied = db.get(APPLIED)?.and_then(Record::<Applied>::from_sled).map(|record| record.owned());
            sled::Result::Ok(((ManuallyDrop::into_inner(trees), ManuallyDrop::into_inner(db)), applied))
        })?;
        *own.trees = Some(trees);
        Ok((own, applied))
    }

    pub fn get(&self, tree: usize, key: &[u8]) -> Result<Option<IVec>> {
        self.call(|| self.trees()[tree].get(key))
    }

    pub fn range(&self, tree: usize, bounds: (Bound<Vec<u8>>, Bound<Vec<u8>>)) -> Rows<'_> {
        Rows(self, self.trees()[tree].range(bounds))
    }

    /// Makes `changes` to trees whose digests are `digests`, in one transaction unless they are many.
    ///
    /// The last transaction stores `applied`, so trees that stop half-way do not match their digests.
    pub fn apply<'a>(
        &self,
        changes: impl Iterator<Item = &'a ArchivedChange>,
        mut digests: Vec<u64>,
        applied: &Applied,
    ) -> Result<()> {
        let mut changes = changes.peekable();
        loop {
            let part: Vec<_> = changes.by_ref().take(TRANSACTION_CHANGES).collect();
            let last = changes.peek().is_none();
            digests = self.transact(&part, &digests, last.then_some(applied))?;
            if last {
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
        self.call(|| self.trees().transaction(transaction))
    }

    /// Whether sled has failed, or has returned something that is not a row.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    pub fn fail(&self, reason: impl ToString) -> Error {
        self.failed.store(true, Relaxed);
        Error::damaged(&self.path, reason.to_string())
    }

    /// Writes sled's buffers, and says whether the files may be opened again.
    pub fn close(&mut self) -> bool {
        let cramped = Disk.free_bytes(&self.path).is_ok_and(|free| free < ROOM_TO_CLOSE_BYTES);
        let trees = (!self.has_failed() && !cramped).then(|| self.trees.take()).flatten();
        trees.is_some_and(|trees| catch_unwind(AssertUnwindSafe(|| drop(trees))).is_ok())
    }

    fn trees(&self) -> &[sled::Tree] {
        self.trees.as_ref().map_or(&[], |(trees, _)| trees)
    }

    fn call<T, E: ToString>(&self, call: impl FnOnce() -> Result<T, E>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(call))
            .map_err(|_| self.fail("sled cannot read it"))?
            .map_err(|error| self.fail(error))
    }
}

impl Drop for SledTrees {
    fn drop(&mut self) {
        self.close();
    }
}

/// One of sled's iterators, with its failures noted in the trees.
pub(super) struct Rows<'a>(&'a SledTrees, sled::Iter);

impl Iterator for Rows<'_> {
    type Item = Result<(IVec, IVec)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.call(|| self.1.next().transpose()).transpose()
    }
}

impl DoubleEndedIterator for Rows<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.0.call(|| self.1.next_back().transpose()).transpose()
    }
}
