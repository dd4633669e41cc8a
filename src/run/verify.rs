//! Reads everything that a run holds, and names what is damaged.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Run;
use crate::debugger::StreamKind;
use crate::storage::records::{Blob, Body, Event, Events, PackContent, Snapshot};
use crate::storage::tables::{CHECKPOINTS, CHUNKS, PACKS, SNAPSHOTS};
use crate::storage::{Store, View, codec};
use crate::{Error, ErrorKind, Result, Warning};

/// What [`Run::verify`] found.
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
    pub warnings: Vec<Warning>,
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
    item: String,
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

impl Run {
    /// Reads every byte that the run at `path` refers to, and changes nothing. A live run will do.
    ///
    /// `progress` is given the bytes read so far, and an estimate of the total.
    pub fn verify(path: impl AsRef<Path>, progress: impl Fn(u64, u64) + Sync) -> Result<Verification> {
        let (mut report, mut findings) = (Verification::default(), Findings::default());
        if let Err(error) = Run::open_readonly(path).and_then(|run| run.check(&mut report, &mut findings, progress)) {
            findings.note(error)?;
        }
        Ok(Verification { findings: findings.0.into_values().collect(), ..report })
    }

    fn check(
        &self,
        report: &mut Verification,
        findings: &mut Findings,
        progress: impl Fn(u64, u64) + Sync,
    ) -> Result<()> {
        let store = &self.core.store;
        report.warnings = self.take_warnings();
        let total: u64 = store.read(|view| view.all(PACKS))?.iter().map(|(_, pack)| pack.len).sum();
        let done = AtomicU64::new(0);
        let advance = |bytes| progress((done.fetch_add(bytes, Relaxed) + bytes).min(total), total);

        let owned;
        (owned, report.checkpoints) = store.read(|view| Ok((blobs(view)?, view.range(CHECKPOINTS, ..).count())))?;
        let damaged: HashMap<_, _> =
            store.check_blobs(owned.iter().map(|owned| &owned.blob), true, &advance)?.into_iter().collect();
        for Owned { blob, steps, item } in &owned {
            for error in blob.chunks.iter().filter_map(|hash| damaged.get(hash)) {
                let finding = findings.note(error.clone())?;
                finding.steps.extend(steps);
                finding.items.insert(item.clone());
            }
        }
        check_values(store, findings, &advance)?;
        for name in self.dataset_names()? {
            report.datasets += 1;
            for (page, error) in self.dataset(&name)?.check(&advance) {
                findings.note(error)?.items.insert(format!("page {page} of data set {name}"));
            }
        }
        report.bytes = done.into_inner();
        report.bytes += store.check_journal()?;
        Ok(())
    }
}

/// Checks the values of recorded tensors. The events that name them are only read if some are damaged.
fn check_values(store: &Store, findings: &mut Findings, advance: &(dyn Fn(u64) + Sync)) -> Result<()> {
    let chunks = store.read(|view| {
        let mut chunks = Vec::new();
        for row in view.range(CHUNKS, ..) {
            let (hash, chunk) = row?;
            if codec::owned::<PackContent>(&chunk.content) == PackContent::Values {
                chunks.push(Blob { len: chunk.owned().extent.len(), chunks: vec![hash] });
            }
        }
        Ok(chunks)
    })?;
    let damaged: HashMap<_, _> = store.check_blobs(&chunks, true, advance)?.into_iter().collect();
    if damaged.is_empty() {
        return Ok(());
    }
    for error in damaged.values() {
        findings.note(error.clone())?;
    }
    for (_, block) in store.read(|view| view.all(StreamKind::Tensor.table()))? {
        let events = match block.events {
            Events::Inline(events) => events,
            Events::Spilled(blob) => match store.read_record::<Vec<Event>>(&blob) {
                // A damaged block has a finding of its own.
                Err(error) if matches!(error.kind(), ErrorKind::Damage | ErrorKind::NotFound) => continue,
                events => events?.owned(),
            },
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

/// Every blob that a checkpoint, a snapshot or a stream refers to.
fn blobs(view: View<'_>) -> Result<Vec<Owned>> {
    let (mut owned, mut steps_of) = (Vec::new(), HashMap::<u64, Vec<u64>>::new());
    for ((_, step), checkpoint) in view.all(CHECKPOINTS)? {
        for snapshot in checkpoint.sessions.iter().filter_map(|session| session.snapshot) {
            steps_of.entry(snapshot).or_default().push(step);
        }
        owned.push(Owned { blob: checkpoint.skeleton, steps: vec![step], item: "the state's plain values".into() });
    }
    for row in view.range(SNAPSHOTS, ..) {
        let (id, record) = row?;
        let Snapshot { session, explicit, variables, stash } = record.owned();
        let steps = steps_of.remove(&id).unwrap_or_default();
        let owner = match (explicit, session) {
            (true, _) => format!(" of snapshot {id}"),
            (false, 0) => String::new(),
            (false, _) => format!(" of session {session}"),
        };
        let variables = variables.into_iter().filter_map(|variable| {
            Some((
                variable.name.unwrap_or_else(|| format!("({}, {})", variable.node, variable.index)),
                variable.tensor?,
            ))
        });
        let stash =
            stash.into_iter().map(|entry| (format!("({}, {}) in the stash", entry.node, entry.name), entry.tensor));
        owned.extend(variables.chain(stash).map(|(name, tensor)| Owned {
            blob: tensor.data,
            steps: steps.clone(),
            item: name + &owner,
        }));
    }
    for kind in StreamKind::ALL {
        for row in view.range(kind.table(), ..) {
            let block = row?.1.owned();
            if let Events::Spilled(blob) = block.events {
                let item = format!("{kind} events of steps {} to {}", block.min_step, block.max_step);
                owned.push(Owned { blob, steps: Vec::new(), item });
            }
        }
    }
    Ok(owned)
}
