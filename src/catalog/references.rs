//! What refers to what. Retention, gc, forks, `verify` and `repair` all learn it here, and nowhere else.
//!
//! A new kind of history is a [`Row::Block`], and needs nothing here. Any other row that holds a blob becomes a variant.

use std::collections::HashSet;

use super::checkpoints::CheckpointKey;
use super::streams::{BlockKey, table_key};
use super::{Spans, StreamKind};
use crate::Result;
use crate::format::codec::owned;
use crate::format::records::{self, ArchivedEvents, ArchivedExtent, ArchivedParts, Blob, Bundle, Hash, PackContent};
use crate::format::tables::*;
use crate::store::{Batch, Needs, View};

/// A row that keeps other rows or stored bytes alive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Row {
    Checkpoint(CheckpointKey),
    Session(u64),
    Snapshot(u64),
    Events(StreamKind, BlockKey),
    /// By kind, rank, attempt and number.
    Block(String, u32, u32, u64),
    /// By name, rank, attempt and number.
    Format1Scalars(String, u32, u32, u64),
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
    /// A blob whose chunks are rows, and a way to name what it holds.
    Blob(Blob, &'a dyn Fn() -> String),
    Bundle(Bundle, &'a dyn Fn() -> String),
    /// A pack that holds a page.
    Pack(u64),
}

/// All that some rows keep alive, themselves included.
#[derive(Default)]
pub(crate) struct Reach {
    pub rows: HashSet<Row>,
    pub needs: Needs,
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
        roots.extend(self.keys(BLOCKS)?.into_iter().map(|key| Row::Block(key.0, key.1, key.2, key.3)));
        roots.extend(self.keys(SCALARS)?.into_iter().map(|key| Row::Format1Scalars(key.0, key.1, key.2, key.3)));
        for row in self.range(CHUNKS, ..) {
            let (hash, chunk) = row?;
            roots.extend((owned::<PackContent>(&chunk.content) == PackContent::Values).then_some(Row::Values(hash)));
        }
        Ok(roots)
    }

    /// The snapshots, which may be alive only through another row.
    pub fn snapshot_rows(self) -> Result<impl Iterator<Item = Row>> {
        Ok(self.keys(SNAPSHOTS)?.into_iter().chain(self.keys(SPACES)?).map(Row::Snapshot))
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
            Row::Snapshot(id) if let Some(space) = self.get(SPACES, id)? => {
                let owner = || owner_of(*id, space.session.to_native(), space.explicit);
                visit(Referent::Bundle(owned(&space.bundle), &|| format!("the manifest{}", owner())));
            }
            Row::Snapshot(id) => {
                let snapshot = found!(SNAPSHOTS, id).owned();
                for (tensor, name) in snapshot.named_tensors(&owner_of(*id, snapshot.session, snapshot.explicit)) {
                    visit(Referent::Blob(tensor.data.clone(), &name));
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
            Row::Block(kind, rank, attempt, number) => {
                let block = found!(BLOCKS, &(kind.clone(), *rank, *attempt, *number));
                if let ArchivedParts::Bundled(bundle) = &block.parts {
                    visit(Referent::Bundle(owned(bundle), &|| {
                        format!("{kind} of steps {} to {}", block.min_step, block.max_step)
                    }));
                }
            }
            Row::Format1Scalars(name, rank, attempt, number) => {
                found!(SCALARS, &(name.clone(), *rank, *attempt, *number));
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
                    Referent::Blob(blob, _) => reach.needs.chunks.extend(blob.rows()),
                    Referent::Bundle(bundle, _) => reach.needs.bundles.push(bundle),
                    Referent::Pack(id) => _ = reach.needs.whole_packs.insert(id),
                })?;
            }
        }
        Ok(reach)
    }

    /// Whether every row, chunk and pack that `row` keeps alive is listed.
    pub fn is_complete(self, row: &Row) -> Result<bool> {
        let reach = self.reach([row.clone()])?;
        let mut complete = !reach.dangles;
        for chunk in &reach.needs.chunks {
            complete &= self.get(CHUNKS, &chunk.key)?.is_some();
        }
        for (id, _) in reach.needs.bundles.iter().flat_map(|bundle| &bundle.packs) {
            complete &= self.get(PACKS, &self.holder_of(*id)?)?.is_some();
        }
        Ok(complete)
    }

    /// The blocks of history, of any kind, that start on a timeline.
    pub fn blocks_on(self, spans: &Spans) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for row in self.range(BLOCKS, ..) {
            let ((kind, rank, attempt, number), block) = row?;
            let starts = spans.contains(attempt, block.min_step.to_native());
            rows.extend(starts.then_some(Row::Block(kind, rank, attempt, number)));
        }
        Ok(rows)
    }

    /// The packs that the run has recorded, by id.
    pub fn packs(self) -> Result<Vec<(u64, records::Pack)>> {
        self.all(PACKS)
    }

    pub fn has_pack(self, id: u64) -> Result<bool> {
        Ok(self.get(PACKS, &id)?.is_some())
    }

    /// The packs that hold the tensors of the sessions, the explicit snapshots and these checkpoints.
    pub fn tensor_packs(self, checkpoints: impl IntoIterator<Item = CheckpointKey>) -> Result<HashSet<u64>> {
        let others = self.tensor_roots()?.into_iter().filter(|row| !matches!(row, Row::Checkpoint(_)));
        self.packs_of(others.chain(checkpoints.into_iter().map(Row::Checkpoint)))
    }

    /// The removal of some packs of tensors, and of the checkpoints and snapshots that need any of them.
    pub fn without_packs(self, packs: &HashSet<u64>) -> Result<Batch> {
        let mut batch = Batch::default();
        for row in self.checkpoint_keys()?.into_iter().map(Row::Checkpoint).chain(self.snapshot_rows()?) {
            if !self.packs_of([row.clone()])?.is_disjoint(packs) {
                batch.remove_row(&row);
            }
        }
        packs.iter().for_each(|id| batch.remove(PACKS, id));
        let moves = self.all(MOVES)?.into_iter().filter(|(_, moved)| packs.contains(&moved.to));
        moves.for_each(|(id, _)| batch.remove(MOVES, &id));
        Ok(batch)
    }

    fn packs_of(self, roots: impl IntoIterator<Item = Row>) -> Result<HashSet<u64>> {
        self.reach(roots)?.needs.packs(self)?.into_iter().map(|id| self.holder_of(id)).collect()
    }

    /// Puts what was reached into a batch for another run, with the rows that describe the run as a whole.
    /// Returns the packs that it needs.
    pub fn copy(self, reach: Reach, batch: &mut Batch) -> Result<Vec<(u64, records::Pack)>> {
        for row in &reach.rows {
            match row {
                Row::Checkpoint(key) => batch.copy(self, CHECKPOINTS, key),
                Row::Session(id) => batch.copy(self, SESSIONS, id),
                Row::Snapshot(id) => batch.copy(self, SNAPSHOTS, id).and_then(|()| batch.copy(self, SPACES, id)),
                Row::Block(kind, rank, attempt, number) => {
                    batch.copy(self, BLOCKS, &(kind.clone(), *rank, *attempt, *number))
                }
                Row::Format1Scalars(name, rank, attempt, number) => {
                    batch.copy(self, SCALARS, &(name.clone(), *rank, *attempt, *number))
                }
                Row::Events(kind, key) => batch.copy(self, kind.table(), &table_key(*key)),
                Row::Dataset(name) => batch.copy(self, DATASETS, name),
                Row::Page(dataset, number) => batch.copy(self, PAGES, &(*dataset, *number)),
                Row::Values(_) => Ok(()),
            }?;
        }
        reach.needs.chunks.iter().try_for_each(|chunk| batch.copy(self, CHUNKS, &chunk.key))?;
        let mut holders = HashSet::new();
        for id in reach.needs.packs(self)? {
            batch.copy(self, MOVES, &id)?;
            holders.insert(self.holder_of(id)?);
        }
        self.keys(QUIET)?.iter().try_for_each(|key| batch.copy(self, QUIET, key))?;
        self.keys(TOPOLOGY)?.iter().try_for_each(|key| batch.copy(self, TOPOLOGY, key))?;
        self.keys(NOTES)?.iter().try_for_each(|key| batch.copy(self, NOTES, key))?;
        self.keys(IDS)?.iter().try_for_each(|key| batch.copy(self, IDS, key))?;
        let packs = Vec::from_iter(self.packs()?.into_iter().filter(|(id, _)| holders.contains(id)));
        packs.iter().for_each(|(id, pack)| batch.put(PACKS, id, pack));
        Ok(packs)
    }
}

impl records::Snapshot {
    /// Its tensors in the order of their chunks, each with a way to name it.
    pub(crate) fn named_tensors<'a>(
        &'a self,
        owner: &'a str,
    ) -> impl Iterator<Item = (&'a records::Tensor, Box<dyn Fn() -> String + 'a>)> {
        let of_variables = self.variables.iter().filter_map(move |it| {
            let name = move || it.name.clone().unwrap_or_else(|| format!("({}, {})", it.node, it.index)) + owner;
            Some((it.tensor.as_ref()?, Box::new(name) as Box<dyn Fn() -> String>))
        });
        of_variables.chain(self.stash.iter().map(move |it| {
            (&it.tensor, Box::new(move || format!("({}, {}) in the stash{owner}", it.node, it.name)) as _)
        }))
    }
}

/// What follows the name of a snapshot's tensor, to say whose it is.
pub(crate) fn owner_of(snapshot: u64, session: u64, explicit: bool) -> String {
    match (explicit, session) {
        (true, _) => format!(" of snapshot {snapshot}"),
        (false, 0) => String::new(),
        (false, session) => format!(" of session {session}"),
    }
}

impl Batch {
    /// Removes a row, and leaves what it refers to for a sweep.
    pub fn remove_row(&mut self, row: &Row) {
        match row {
            Row::Checkpoint(key) => self.remove(CHECKPOINTS, key),
            Row::Session(id) => self.remove(SESSIONS, id),
            Row::Snapshot(id) => {
                self.remove(SNAPSHOTS, id);
                self.remove(SPACES, id);
            }
            Row::Block(kind, rank, attempt, number) => self.remove(BLOCKS, &(kind.clone(), *rank, *attempt, *number)),
            Row::Format1Scalars(name, rank, attempt, number) => {
                self.remove(SCALARS, &(name.clone(), *rank, *attempt, *number))
            }
            Row::Events(kind, key) => self.remove(kind.table(), &table_key(*key)),
            Row::Dataset(name) => self.remove(DATASETS, name),
            Row::Page(dataset, number) => self.remove(PAGES, &(*dataset, *number)),
            Row::Values(hash) => self.remove(CHUNKS, hash),
        }
    }
}
