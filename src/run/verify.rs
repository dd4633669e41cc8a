//! Reads everything that a run holds, and names what is damaged.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Run;
use crate::debugger::StreamKind;
use crate::storage::View;
use crate::storage::records::{Blob, Events, Snapshot};
use crate::storage::tables::{CHECKPOINTS, PACKS, SNAPSHOTS};
use crate::{Error, Result};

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
    /// The tensors, pages and events that are affected.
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
