//! Format 2: snapshots become bundles, and scalars become blocks of columns.
//!
//! Format 2 can read every row of format 1, and each entry here replaces rows with their equals. So the run is whole at
//! every moment, for a reader too. No pack is rewritten: the bundles point into the old ones.

use std::collections::{HashMap, HashSet};

use crate::format::codec::owned;
use crate::format::columns::{Columns, FULL_BLOCK_VALUES, SCALARS as SCALAR_KIND, format1_points};
use crate::format::records::{Blob, Checkpoint, ChunkRef, Extent, Hash, PackContent, Skeleton, Snapshot, Space};
use crate::format::tables::{CHECKPOINTS, CHUNKS, SCALARS, SNAPSHOTS, SPACES};
use crate::store::{Batch, BlobOptions, BundleWriter, Codec, Database, RunDir, Store, View, journal};
use crate::wait::check_interrupt;
use crate::{ErrorKind, Result};

/// Each has a pack, whose file is open until its entry is written.
const SNAPSHOTS_IN_ENTRY: usize = 64;

pub(super) fn apply(dir: &RunDir, run: u64) -> Result<()> {
    if journal::header(dir).is_some_and(|header| header.format >= 2) && !journal::has_entries(dir) {
        return Ok(());
    }
    let store = Store::new(Database::open_writer(dir.clone(), run, None, BlobOptions::default())?);
    // With a header of format 2, so that a build of format 1 refuses the run and does not take new rows for damage.
    store.db.compact_journal()?;
    convert(&store)?;
    // They hold format 1's rows, which are many times the size of the new ones.
    store.db.remove_unused_files();
    Ok(())
}

/// Replaces the rows of format 1.
pub(crate) fn convert(store: &Store) -> Result<()> {
    convert_snapshots(store)?;
    convert_scalars(store)?;
    store.db.read(unneeded_chunks)?.split().try_for_each(|part| store.db.write(part))?;
    store.db.compact_journal()
}

fn convert_snapshots(store: &Store) -> Result<()> {
    let mut by_base = HashMap::<u64, Vec<_>>::new();
    for (key, checkpoint) in store.db.read(|view| view.all(CHECKPOINTS))? {
        let base = checkpoint.sessions.first().and_then(|session| session.snapshot);
        base.into_iter().for_each(|base| by_base.entry(base).or_default().push((key, checkpoint.clone())));
    }
    let mut copied = HashMap::new();
    for ids in store.db.read(|view| view.keys(SNAPSHOTS))?.chunks(SNAPSHOTS_IN_ENTRY) {
        let mut batch = Batch::default();
        for id in ids {
            check_interrupt()?;
            let Some(snapshot) = store.db.read(|view| view.get(SNAPSHOTS, id))? else { continue };
            let checkpoints = by_base.remove(id).unwrap_or_default();
            let (skeleton, mut own) = (checkpoints.first().map(|(_, it)| &it.skeleton), Batch::default());
            let space = match bundle(store, snapshot.owned(), skeleton, &mut copied, &mut own) {
                Ok(Some(space)) => space,
                // A damaged snapshot stays as it is, where `verify` can name it.
                Err(error) if !matches!(error.kind(), ErrorKind::Damage | ErrorKind::NotFound) => return Err(error),
                _ => continue,
            };
            batch.extend(own);
            batch.remove(SNAPSHOTS, id);
            batch.put(SPACES, id, &space);
            for (key, checkpoint) in checkpoints {
                batch.put(CHECKPOINTS, &key, &Checkpoint { skeleton: Blob::default(), ..checkpoint });
            }
        }
        store.db.write(batch)?;
    }
    Ok(())
}

/// `None` for a snapshot that is small enough to stay a row. `copied` has the inline chunks that went to packs before.
fn bundle(
    store: &Store,
    snapshot: Snapshot,
    skeleton: Option<&Blob>,
    copied: &mut HashMap<Hash, ChunkRef>,
    batch: &mut Batch,
) -> Result<Option<Space>> {
    let bytes: u64 = snapshot.blobs().chain(skeleton).map(|blob| blob.len).sum();
    if bytes <= store.blobs.options().inline_limit as u64 {
        return Ok(None);
    }
    let skeleton = skeleton.map(|blob| store.blobs.read_record::<Skeleton>(&blob.rows())).transpose()?;
    let (mut bundle, mut new) = (BundleWriter::new(store.db.dir(), batch, PackContent::Tensors), HashMap::new());
    for chunk in snapshot.blobs().flat_map(Blob::rows) {
        let row = store.db.read(|view| view.get(CHUNKS, &chunk.key))?.map(|row| row.owned());
        let placed = match (&row, copied.get(&chunk.key).or(new.get(&chunk.key))) {
            (_, Some(copy)) => *copy,
            (Some(row), _) if let Extent::Packed { pack, offset, len } = row.extent => {
                ChunkRef::packed(chunk.key, (pack, offset), (chunk.len as usize, len as usize), Codec::of_row(row))
            }
            _ => *new.entry(chunk.key).or_insert(bundle.write(&store.blobs.read_bytes(&[chunk])?, false)?[0]),
        };
        bundle.keep(placed)?;
    }
    let Snapshot { session, explicit, variables, stash } = snapshot;
    let only_state = stash.is_empty() && variables.iter().all(|variable| variable.of_state);
    let bundle = bundle.finish_space(variables.into_iter(), stash.into_iter(), skeleton.map(|it| it.owned()))?;
    copied.extend(new);
    Ok(Some(Space { session, explicit, only_state, bundle }))
}

fn convert_scalars(store: &Store) -> Result<()> {
    let mut rows = store.db.read(|view| view.range(SCALARS, ..).collect::<Result<Vec<_>>>())?;
    rows.sort_by_key(|((_, rank, attempt, number), _)| (*rank, *attempt, *number));
    for mut rest in rows.chunk_by_mut(|(a, _), (b, _)| (a.1, a.2) == (b.1, b.2)) {
        while !rest.is_empty() {
            check_interrupt()?;
            let mut count = 0;
            let full = rest.iter().position(|(_, row)| {
                count += row.values.len() as u64;
                count >= FULL_BLOCK_VALUES
            });
            let group;
            (group, rest) = rest.split_at_mut(full.map_or(rest.len(), |last| last + 1));
            let (_, rank, attempt, number) = group[group.len() - 1].0;
            group.sort_by(|(a, _), (b, _)| a.cmp(b));
            let (mut columns, mut batch) = (Columns::default(), Batch::default());
            for (key, row) in &*group {
                columns.push(&key.0, row.gauge, format1_points(row));
                batch.remove(SCALARS, key);
            }
            if let Some(block) = columns.finish() {
                batch.put_block((SCALAR_KIND.into(), rank, attempt, number), block, store.blobs.options().inline_limit);
            }
            store.db.write(batch)?;
        }
    }
    Ok(())
}

/// The removal of the tensors' chunks that only the converted snapshots needed.
fn unneeded_chunks(view: View<'_>) -> Result<Batch> {
    let (mut needed, mut batch) = (HashSet::<Hash>::new(), Batch::default());
    for row in view.range(SNAPSHOTS, ..) {
        needed.extend(row?.1.owned().blobs().flat_map(|blob| &blob.chunks));
    }
    for row in view.range(CHECKPOINTS, ..) {
        needed.extend(row?.1.skeleton.chunks.iter());
    }
    for row in view.range(CHUNKS, ..) {
        let (key, chunk) = row?;
        if owned::<PackContent>(&chunk.content) == PackContent::Tensors && !needed.contains(&key) {
            batch.remove(CHUNKS, &key);
        }
    }
    Ok(batch)
}
