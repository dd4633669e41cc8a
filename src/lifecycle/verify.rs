//! Reads everything that a run holds, and names what is damaged.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::catalog::{Referent, Row, StreamKind};
use crate::format::records::{Blob, Body, Event, Hash};
use crate::history::block_events;
use crate::memory::Counters;
use crate::pages::Dataset;
use crate::store::{RunDir, Store, View};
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

/// A blob, with the steps and the name of what it holds.
struct Owned {
    blob: Blob,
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
    pub(crate) fn of(path: &Path, progress: impl Fn(u64, u64) + Sync) -> Result<Self> {
        let (mut report, mut findings) = (Verification::default(), Findings::default());
        let store = RunDir::new(path).and_then(migrations::open_reader);
        if let Err(error) = store.and_then(|store| report.check(&store, &mut findings, progress)) {
            findings.note(error)?;
        }
        Ok(Verification { findings: findings.0.into_values().collect(), ..report })
    }

    fn check(&mut self, store: &Store, findings: &mut Findings, progress: impl Fn(u64, u64) + Sync) -> Result<()> {
        self.warnings.extend(store.db.opening_warning()?.map(|warning| warning.to_string()));
        let total: u64 = store.db.read(|view| view.packs())?.iter().map(|(_, pack)| pack.len).sum();
        let done = AtomicU64::new(0);
        let advance = |bytes| progress((done.fetch_add(bytes, Relaxed) + bytes).min(total), total);

        let owned;
        (owned, self.checkpoints) = store.db.read(|view| Ok((blobs(view)?, view.checkpoint_keys()?.len())))?;
        let damaged = HashMap::from_iter(store.blobs.check(owned.iter().map(|owned| &owned.blob), true, &advance)?);
        let mut values_are_damaged = false;
        for Owned { blob, steps, item } in &owned {
            for error in blob.chunks.iter().filter_map(|hash| damaged.get(hash)) {
                let finding = findings.note(error.clone())?;
                finding.steps.extend(steps);
                finding.items.extend(item.clone());
                values_are_damaged |= item.is_none();
            }
        }
        if values_are_damaged {
            name_values(store, &damaged, findings)?;
        }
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

/// Every blob that a row refers to.
fn blobs(view: View<'_>) -> Result<Vec<Owned>> {
    let (mut owned, mut steps_of) = (Vec::new(), HashMap::<Row, Vec<u64>>::new());
    // The snapshots come last, when it is known which checkpoints need each.
    let others = view.roots()?.into_iter().filter(|row| !matches!(row, Row::Snapshot(_)));
    for row in others.chain(view.snapshot_rows()?) {
        let steps =
            if let Row::Checkpoint((_, step)) = row { vec![step] } else { steps_of.remove(&row).unwrap_or_default() };
        view.targets(&row, |target| match target {
            Referent::Row(needed) => steps_of.entry(needed).or_default().extend(&steps),
            Referent::Blob(blob, name) => {
                owned.push(Owned { blob, steps: steps.clone(), item: (!matches!(row, Row::Values(_))).then(name) });
            }
            // Pages have checksums of their own, which their data set checks.
            Referent::Pack(_) => {}
        })?;
    }
    Ok(owned)
}
