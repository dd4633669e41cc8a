//! What refers to what. Retention, gc, forks, `verify` and `repair` all learn it here, and nowhere else.
//!
//! A new kind of row that holds a blob becomes a variant of [`Row`].

use std::collections::HashSet;

use super::StreamKind;
use super::checkpoints::CheckpointKey;
use super::streams::{BlockKey, table_key};
use crate::Result;
use crate::format::codec::owned;
use crate::format::records::{self, ArchivedEvents, ArchivedExtent, Blob, Extent, Hash, PackContent};
use crate::format::tables::*;
use crate::store::{Batch, View};

/// A row that keeps other rows or stored bytes alive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Row {
    Checkpoint(CheckpointKey),
    Session(u64),
    Snapshot(u64),
    Events(StreamKind, BlockKey),
    Dataset(String),
    /// By data set id and page number.
    Page(u64, u64),
    /// A chunk of a recorded tensor's values. It lives on its own, since `gc` may remove it from under the events
    /// that name it, and those may lie in a pack.
    Values(Hash),
}

/// What a row refers to.
pub(crate) enum Referent<'a> {
    Row(Row),
    /// A blob, and a way to name what it holds.
    Blob(Blob, &'a dyn Fn() -> String),
    /// A pack that holds a page.
    Pack(u64),
}

/// All that some rows keep alive, themselves included.
#[derive(Default)]
pub(crate) struct Reach {
    pub rows: HashSet<Row>,
    pub chunks: HashSet<Hash>,
    /// The packs of pages. Those of chunks follow from the chunks.
    pub packs: HashSet<u64>,
    /// Whether a row was referred to that is not there.
    pub dangles: bool,
}

impl View<'_> {
    /// The rows that are alive by themselves, and keep tensors alive.
    pub fn tensor_roots(self) -> Result<Vec<Row>> {
        let checkpoints = self.checkpoint_keys()?.into_iter().map(Row::Checkpoint);
        let snapshots = self.explicit_snapshots()?.into_iter().map(|(id, _)| Row::Snapshot(id));
        Ok(checkpoints.chain(self.keys(SESSIONS)?.into_iter().map(Row::Session)).chain(snapshots).collect())
    }

    /// All rows that are alive by themselves.
    pub fn roots(self) -> Result<Vec<Row>> {
        let mut roots = self.tensor_roots()?;
        roots.extend(self.dataset_names()?.into_iter().map(Row::Dataset));
        for &kind in StreamKind::ALL {
            for row in self.event_blocks(kind) {
                roots.push(Row::Events(kind, row?.0));
            }
        }
        for row in self.range(CHUNKS, ..) {
            let (hash, chunk) = row?;
            roots.extend((owned::<PackContent>(&chunk.content) == PackContent::Values).then_some(Row::Values(hash)));
        }
        Ok(roots)
    }

    /// The snapshots, which may be alive only through another row.
    pub fn snapshot_rows(self) -> Result<impl Iterator<Item = Row>> {
        Ok(self.keys(SNAPSHOTS)?.into_iter().map(Row::Snapshot))
    }

    /// The pages, which are alive only through their data set.
    pub fn page_rows(self) -> Result<impl Iterator<Item = Row>> {
        Ok(self.keys(PAGES)?.into_iter().map(|(dataset, number)| Row::Page(dataset, number)))
    }

    /// Calls `visit` with each thing that `row` itself refers to. Returns false if there is no such row.
    pub fn targets(self, row: &Row, mut visit: impl FnMut(Referent<'_>)) -> Result<bool> {
        macro_rules! found {
            ($table:expr, $key:expr) => {
                match self.get($table, $key)? {
                    Some(record) => record,
                    None => return Ok(false),
                }
            };
        }
        match row {
            Row::Checkpoint(key) => {
                let checkpoint = found!(CHECKPOINTS, key).owned();
                visit(Referent::Blob(checkpoint.skeleton, &|| "the state's plain values".into()));
                checkpoint
                    .sessions
                    .iter()
                    .filter_map(|it| it.snapshot)
                    .for_each(|id| visit(Referent::Row(Row::Snapshot(id))));
            }
            Row::Session(id) => {
                found!(SESSIONS, id).owned().snapshot.into_iter().for_each(|id| visit(Referent::Row(Row::Snapshot(id))))
            }
            Row::Snapshot(id) => {
                let snapshot = found!(SNAPSHOTS, id);
                let owner = match (snapshot.explicit, snapshot.session.to_native()) {
                    (true, _) => format!(" of snapshot {id}"),
                    (false, 0) => String::new(),
                    (false, session) => format!(" of session {session}"),
                };
                for (it, tensor) in snapshot.variables.iter().filter_map(|it| Some((it, it.tensor.as_ref()?))) {
                    let name = || it.name.as_deref().map_or_else(|| format!("({}, {})", it.node, it.index), Into::into);
                    visit(Referent::Blob(owned(&tensor.data), &|| name() + &owner));
                }
                for it in snapshot.stash.iter() {
                    visit(Referent::Blob(owned(&it.tensor.data), &|| {
                        format!("({}, {}) in the stash{owner}", it.node, it.name)
                    }));
                }
            }
            Row::Events(kind, key) => {
                let block = found!(kind.table(), &table_key(*key));
                if let ArchivedEvents::Spilled(blob) = &block.events {
                    visit(Referent::Blob(owned(blob), &|| {
                        format!("{kind} events of steps {} to {}", block.min_step, block.max_step)
                    }));
                }
            }
            Row::Dataset(name) => {
                let id = found!(DATASETS, name).id.to_native();
                self.pages(id)
                    .try_for_each(|page| page.map(|(number, _)| visit(Referent::Row(Row::Page(id, number)))))?;
            }
            Row::Page(dataset, number) => {
                let page = found!(PAGES, &(*dataset, *number));
                for extent in [&page.matrix.extent, &page.info.extent] {
                    if let ArchivedExtent::Packed { pack, .. } = extent {
                        visit(Referent::Pack(pack.to_native()));
                    }
                }
            }
            Row::Values(hash) => {
                let len = found!(CHUNKS, hash).owned().extent.len();
                visit(Referent::Blob(Blob { len, chunks: vec![*hash] }, &|| "recorded values".into()));
            }
        }
        Ok(true)
    }

    /// Follows `roots` to everything that they keep alive.
    pub fn reach(self, roots: impl IntoIterator<Item = Row>) -> Result<Reach> {
        let (mut reach, mut open) = (Reach::default(), Vec::from_iter(roots));
        while let Some(row) = open.pop() {
            if reach.rows.insert(row.clone()) {
                reach.dangles |= !self.targets(&row, |target| match target {
                    Referent::Row(row) => open.push(row),
                    Referent::Blob(blob, _) => reach.chunks.extend(blob.chunks),
                    Referent::Pack(id) => _ = reach.packs.insert(id),
                })?;
            }
        }
        Ok(reach)
    }

    /// Whether every row and chunk that `row` keeps alive is listed.
    pub fn is_complete(self, row: &Row) -> Result<bool> {
        let reach = self.reach([row.clone()])?;
        reach.chunks.iter().try_fold(!reach.dangles, |all, hash| Ok(all && self.get(CHUNKS, hash)?.is_some()))
    }

    /// The packs that the run has recorded, by id.
    pub fn packs(self) -> Result<Vec<(u64, records::Pack)>> {
        self.all(PACKS)
    }

    /// Puts what was reached into a batch for another run, with the rows that describe the run as a whole.
    /// Returns the packs that it needs.
    pub fn copy(self, mut reach: Reach, batch: &mut Batch) -> Result<Vec<(u64, records::Pack)>> {
        for row in &reach.rows {
            match row {
                Row::Checkpoint(key) => batch.copy(self, CHECKPOINTS, key),
                Row::Session(id) => batch.copy(self, SESSIONS, id),
                Row::Snapshot(id) => batch.copy(self, SNAPSHOTS, id),
                Row::Events(kind, key) => batch.copy(self, kind.table(), &table_key(*key)),
                Row::Dataset(name) => batch.copy(self, DATASETS, name),
                Row::Page(dataset, number) => batch.copy(self, PAGES, &(*dataset, *number)),
                Row::Values(_) => Ok(()),
            }?;
        }
        for hash in &reach.chunks {
            let Some(chunk) = self.get(CHUNKS, hash)?.map(|chunk| chunk.owned()) else { continue };
            reach.packs.extend(if let Extent::Packed { pack, .. } = chunk.extent { Some(pack) } else { None });
            batch.put(CHUNKS, hash, &chunk);
        }
        self.keys(TOPOLOGY)?.iter().try_for_each(|key| batch.copy(self, TOPOLOGY, key))?;
        self.keys(IDS)?.iter().try_for_each(|key| batch.copy(self, IDS, key))?;
        let packs = Vec::from_iter(self.packs()?.into_iter().filter(|(id, _)| reach.packs.contains(id)));
        packs.iter().for_each(|(id, pack)| batch.put(PACKS, id, pack));
        Ok(packs)
    }
}

impl Batch {
    /// Removes a row, and leaves what it refers to for a sweep.
    pub fn remove_row(&mut self, row: &Row) {
        match row {
            Row::Checkpoint(key) => self.remove(CHECKPOINTS, key),
            Row::Session(id) => self.remove(SESSIONS, id),
            Row::Snapshot(id) => self.remove(SNAPSHOTS, id),
            Row::Events(kind, key) => self.remove(kind.table(), &table_key(*key)),
            Row::Dataset(name) => self.remove(DATASETS, name),
            Row::Page(dataset, number) => self.remove(PAGES, &(*dataset, *number)),
            Row::Values(hash) => self.remove(CHUNKS, hash),
        }
    }
}
