//! Reads everything that a run holds, and names what is damaged.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::catalog::{Referent, Row, StreamKind, owner_of};
use crate::checkpoint::Image;
use crate::format::records::{Body, Bundle, ChunkRef, Event, Hash};
use crate::history::block_events;
use crate::memory::Counters;
use crate::pages::Dataset;
use crate::store::{Needs, RunDir, Store, View};
use crate::{Error, ErrorKind, Result, migrations};

/// What [`Run::verify`](crate::Run::verify) found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// How many checkpoints were checked, those of abandoned attempts included.
    pub checkpoints: usize,
    /// How many data sets were checked.
    pub datasets: usize,
    /// How many bytes were read.
    pub bytes: u64,
    /// One finding for each damaged file. None means that the run is whole.
    pub findings: Vec<Finding>,
    /// What is worth knowing, and need not be damage.
    pub warnings: Vec<String>,
}

/// A damaged file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Finding {
    /// The file.
    pub file: PathBuf,
    /// What is wrong with it; the first fault, if it has several.
    pub detail: String,
    /// The steps whose checkpoints cannot be read whole.
    pub steps: BTreeSet<u64>,
    /// The tensors, pages and events that are affected. A recorded tensor is named with its step.
    pub items: BTreeSet<String>,
}

/// Stored bytes, with the steps and the name of what they hold.
struct Owned<T> {
    bytes: T,
    steps: Vec<u64>,
    /// `None` for recorded values, which only their events can name.
    item: Option<String>,
}

#[derive(Default)]
struct Findings(BTreeMap<PathBuf, Finding>);

impl Findings {
    /// Notes damage, and passes any other error on.
    fn note(&mut self, error: Error) -> Result<&mut Finding> {
        let Error::Damaged { path, detail } = error else { return Err(error) };
        Ok(self.0.entry(path.clone()).or_insert_with(|| Finding { file: path, detail, ..Finding::default() }))
    }
}

impl Verification {
    pub(crate) fn of(dir: RunDir, progress: impl Fn(u64, u64) + Sync) -> Result<Self> {
        let (mut report, mut findings) = (Verification::default(), Findings::default());
        let (remote, store) = (dir.remote.clone(), migrations::open_reader(dir));
        if let Err(error) = store.and_then(|store| report.check(&store, &mut findings, progress)) {
            findings.note(error)?;
        }
        report.warnings.extend(remote.iter().flat_map(|remote| remote.warnings.take()).map(|it| it.to_string()));
        Ok(Verification { findings: findings.0.into_values().collect(), ..report })
    }

    fn check(&mut self, store: &Store, findings: &mut Findings, progress: impl Fn(u64, u64) + Sync) -> Result<()> {
        self.warnings.extend(store.db.opening_warning()?.map(|warning| warning.to_string()));
        let total: u64 = store.db.read(|view| view.packs())?.iter().map(|(_, pack)| pack.len).sum();
        let done = AtomicU64::new(0);
        let advance = |bytes| progress((done.fetch_add(bytes, Relaxed) + bytes).min(total), total);

        let (Stored { blobs, bundles }, checkpoints) =
            store.db.read(|view| Ok((Stored::list(view)?, view.checkpoint_keys()?.len())))?;
        self.checkpoints = checkpoints;
        let damaged = store.blobs.damaged(blobs.iter().flat_map(|owned| &owned.bytes), &advance)?;
        let damaged: HashMap<_, _> = damaged.into_iter().map(|(chunk, error)| (chunk.key, error)).collect();
        let mut values_are_damaged = false;
        for Owned { bytes, steps, item } in &blobs {
            for error in bytes.iter().filter_map(|chunk| damaged.get(&chunk.key)) {
                let finding = findings.note(error.clone())?;
                finding.steps.extend(steps);
                finding.items.extend(item.clone());
                values_are_damaged |= item.is_none();
            }
        }
        if values_are_damaged {
            name_values(store, &damaged, findings)?;
        }
        check_bundles(store, &bundles, findings, &advance)?;
        for name in store.db.read(|view| view.dataset_names())? {
            self.datasets += 1;
            for (page, error) in Dataset::open(store, Counters::default(), &name)?.check(&advance) {
                findings.note(error)?.items.insert(format!("page {page} of data set {name}"));
            }
        }
        self.bytes = done.into_inner();
        self.bytes += store.db.check_journal()?;
        Ok(())
    }
}

/// Finds the recorded tensors whose values are among the `damaged` chunks.
fn name_values(store: &Store, damaged: &HashMap<Hash, Error>, findings: &mut Findings) -> Result<()> {
    let blocks = |view: View<'_>| view.event_blocks(StreamKind::Tensor).map(|row| Ok(row?.1.owned().events)).collect();
    for events in store.db.read::<Vec<_>>(blocks)? {
        let events = match block_events(store, events) {
            // A damaged block has a finding of its own.
            Err(error) if matches!(error.kind(), ErrorKind::Damage | ErrorKind::NotFound) => continue,
            events => events?,
        };
        for Event { step, body, .. } in events {
            let Body::Tensors(tensors) = body else { continue };
            for tensor in tensors {
                for error in tensor.values.iter().flat_map(|blob| &blob.chunks).filter_map(|hash| damaged.get(hash)) {
                    findings
                        .note(error.clone())?
                        .items
                        .insert(format!("recorded tensor {} of step {step}", tensor.name));
                }
            }
        }
    }
    Ok(())
}

/// Checks one bundle after the other, and remembers only the chunks of packs that a later one needs too.
fn check_bundles(
    store: &Store,
    bundles: &[Owned<(Row, Bundle)>],
    findings: &mut Findings,
    advance: &(dyn Fn(u64) + Sync),
) -> Result<()> {
    let packs = bundles.iter().enumerate().flat_map(|(at, it)| it.bytes.1.packs.iter().map(move |(id, _)| (*id, at)));
    let (last_use, mut seen) = (HashMap::<u64, usize>::from_iter(packs), HashMap::<u64, HashSet<ChunkRef>>::new());
    let mut damaged = HashMap::new();
    for (index, Owned { bytes: (row, bundle), steps, item }) in bundles.iter().enumerate() {
        let mut note = |error, item: Option<String>| {
            findings.note(error).map(|finding| _ = (finding.steps.extend(steps), finding.items.extend(item)))
        };
        let chunks = match store.blobs.chunks_of(bundle) {
            // A live writer has removed it since the listing.
            Err(Error::Removed { .. }) => continue,
            Err(error) => {
                note(error, item.clone())?;
                // Its chunks are unknown, but its row still names their packs.
                let short = store.blobs.short_packs(&Needs { bundles: vec![bundle.clone()], ..Needs::default() })?;
                short.into_values().try_for_each(|(_, error)| note(error, None))?;
                continue;
            }
            Ok(chunks) => chunks,
        };
        let new = chunks.iter().filter(|chunk| seen.entry(chunk.pack).or_default().insert(**chunk));
        damaged.extend(store.blobs.damaged(new, advance)?);
        bundle.packs.iter().filter(|(id, _)| last_use[id] == index).for_each(|(id, _)| drop(seen.remove(id)));
        if chunks.iter().any(|chunk| damaged.contains_key(chunk)) {
            let names = if let Row::Snapshot(id) = row { tensor_names(store, *id) } else { HashMap::new() };
            for (chunk, error) in chunks.iter().filter_map(|chunk| damaged.get_key_value(chunk)) {
                match names.get(chunk) {
                    Some(names) => names.iter().try_for_each(|name| note(error.clone(), Some(name.clone())))?,
                    None => note(error.clone(), item.clone())?,
                }
            }
        }
    }
    Ok(())
}

/// The tensors that each chunk of a snapshot belongs to, or none if its manifest cannot be read.
fn tensor_names(store: &Store, id: u64) -> HashMap<ChunkRef, Vec<String>> {
    let mut names = HashMap::<_, Vec<_>>::new();
    let Ok(Image { snapshot, mut chunks, .. }) = Image::read(store, id, None) else { return names };
    for (tensor, name) in snapshot.named_tensors(&owner_of(id, snapshot.session, snapshot.explicit)) {
        chunks.of(tensor).into_iter().for_each(|chunk| names.entry(chunk).or_default().push(name()));
    }
    names
}

/// All that the rows refer to, other than pages.
#[derive(Default)]
struct Stored {
    blobs: Vec<Owned<Vec<ChunkRef>>>,
    bundles: Vec<Owned<(Row, Bundle)>>,
}

impl Stored {
    fn list(view: View<'_>) -> Result<Self> {
        let (mut stored, mut steps_of) = (Stored::default(), HashMap::<Row, Vec<u64>>::new());
        // The snapshots come last, when it is known which checkpoints need each.
        let others = view.roots()?.into_iter().filter(|row| !matches!(row, Row::Snapshot(_)));
        for row in others.chain(view.snapshot_rows()?) {
            let steps = if let Row::Checkpoint((_, step)) = row {
                vec![step]
            } else {
                steps_of.remove(&row).unwrap_or_default()
            };
            view.targets(&row, |target| match target {
                Referent::Row(needed) => steps_of.entry(needed).or_default().extend(&steps),
                Referent::Blob(blob, name) => {
                    let item = (!matches!(row, Row::Values(_))).then(name);
                    stored.blobs.push(Owned { bytes: blob.rows(), steps: steps.clone(), item });
                }
                Referent::Bundle(bundle, name) => {
                    stored.bundles.push(Owned {
                        bytes: (row.clone(), bundle),
                        steps: steps.clone(),
                        item: Some(name()),
                    });
                }
                // Pages have checksums of their own, which their data set checks.
                Referent::Pack(_) => {}
            })?;
        }
        Ok(stored)
    }
}
