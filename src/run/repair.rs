//! Makes a damaged run open again, and destroys nothing.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::timeline::checkpoints;
use super::{Run, Verification};
use crate::debugger::{StreamKind, new_attempt};
use crate::storage::format::Format;
use crate::storage::records::{self, Blob, Events};
use crate::storage::tables::*;
use crate::storage::{Batch, RunDir, Salvage, View, WriterLock};
use crate::{Error, ErrorKind, FORMAT_VERSION, Result, Value, migrations};

/// What [`Run::repair`] did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Repair {
    /// The files that were written anew.
    pub rebuilt: Vec<PathBuf>,
    /// Where the damaged journal is kept.
    pub old_journal: Option<PathBuf>,
    /// How many journal entries could not be recovered. Each held a commit or a second's events.
    pub lost_entries: u64,
    /// What is known to have gone with them.
    pub lost: Vec<String>,
    /// The damage that remains, in packs, which have no second copy.
    pub remaining: Verification,
}

impl Run {
    /// Rebuilds the journal and `FORMAT` of the run at `path` if they are damaged, from `db/` where
    /// that is whole, and from every entry that still is. It keeps the old journal, and every pack.
    pub fn repair(path: impl AsRef<Path>) -> Result<Repair> {
        let (dir, mut repair) = (RunDir::new(path.as_ref())?, Repair::default());
        if matches!(Run::open_readonly(&dir.root), Err(Error::Damaged { path, .. }) if path == dir.path(RunDir::FORMAT))
            && let Some(format) = Format::of_journal(&dir)
        {
            let _lock = WriterLock::acquire(&dir)?;
            format.write(&dir)?;
            repair.rebuilt.push(dir.path(RunDir::FORMAT));
        }
        let id = match migrations::open_for_reading(&dir) {
            Err(error) if error.kind() == ErrorKind::Damage => None,
            other => Some(other?),
        };
        match opens_with_every_pack(&dir) {
            Ok(true) => {}
            Err(error) if error.kind() != ErrorKind::Damage => return Err(error),
            _ => rebuild(&dir, id, &mut repair)?,
        }
        Run::open_existing(&dir.root)?.close()?;
        Ok(Repair { remaining: Run::verify(&dir.root, |_, _| ())?, ..repair })
    }
}

/// A writer removes the packs that no entry names. They may be all that is left of a journal's lost end.
fn opens_with_every_pack(dir: &RunDir) -> Result<bool> {
    let run = Run::open_readonly(&dir.root)?;
    let known: HashSet<u64> = run.core.store.read(|view| view.all(PACKS))?.into_iter().map(|(id, _)| id).collect();
    if run.core.store.missing_entries > 0 || dir.pack_ids().iter().any(|id| !known.contains(id)) {
        return Ok(false);
    }
    Run::open_existing(&dir.root)?.close().map(|()| true)
}

fn rebuild(dir: &RunDir, id: Option<u64>, repair: &mut Repair) -> Result<()> {
    let _lock = WriterLock::acquire(dir)?;
    let mut salvage = Salvage::gather(dir, id)?;
    if salvage.is_empty() {
        return Err(Error::damaged(
            dir.path(RunDir::JOURNAL),
            "neither it nor db/ holds a whole record, so nothing can be saved",
        ));
    }
    let held: HashSet<u64> = salvage.read(|view| view.range(CHECKPOINTS, ..).map(|row| Ok(row?.0.1)).collect())?;
    for gap in &salvage.gaps {
        repair.lost_entries += gap.entries;
        let steps = gap.checkpoints.iter().filter(|step| !held.contains(step));
        repair.lost.extend(steps.map(|step| format!("the checkpoint of step {step}")));
        let entries = if gap.entries == 1 { "entry" } else { "entries" };
        repair.lost.push(format!(
            "whatever else was in {} journal {entries} written from step {} on",
            gap.entries, gap.from_step
        ));
    }
    if repair.lost_entries > 0 {
        let batch = salvage.read(|view| drop_incomplete(view, &mut repair.lost))?;
        salvage.write(batch)?;
        let (newest, mut batch) =
            (salvage.read(|view| checkpoints(view, None))?.pop().map(|info| info.step), Batch::default());
        batch.summarise(move |summary| summary.checkpoint = newest);
        salvage.write(batch)?;
    }
    let format = Format { version: FORMAT_VERSION, run: salvage.run };
    repair.old_journal = salvage.install(dir)?.map(|name| dir.path(&name));
    repair.rebuilt.push(dir.path(RunDir::JOURNAL));
    if id != Some(format.run) {
        format.write(dir)?;
        repair.rebuilt.push(dir.path(RunDir::FORMAT));
    }
    Ok(())
}

/// Removes the records that refer to something which was in a lost entry, and names them in `lost`.
fn drop_incomplete(view: View<'_>, lost: &mut Vec<String>) -> Result<Batch> {
    let mut batch = Batch::default();
    let chunks: HashSet<_> = view.range(CHUNKS, ..).map(|row| Ok(row?.0)).collect::<Result<_>>()?;
    let held = |blob: &Blob| blob.chunks.iter().all(|hash| chunks.contains(hash));

    let mut snapshots = BTreeSet::new();
    for (id, snapshot) in view.all(SNAPSHOTS)? {
        let variables = snapshot.variables.iter().filter_map(|variable| variable.tensor.as_ref());
        if variables.chain(snapshot.stash.iter().map(|entry| &entry.tensor)).all(|tensor| held(&tensor.data)) {
            snapshots.insert(id);
        } else {
            batch.remove(SNAPSHOTS, &id);
            lost.extend(snapshot.explicit.then(|| format!("snapshot {id}")));
        }
    }
    let whole = |session: &records::Session| session.snapshot.is_none_or(|id| snapshots.contains(&id));
    for (id, _) in view.all(SESSIONS)?.iter().filter(|(_, session)| !whole(session)) {
        batch.remove(SESSIONS, id);
        lost.push(format!("the latest variables of session {id}"));
    }
    let mut attempts = BTreeSet::from([view.summary().attempt.max(1)]);
    for (key @ (attempt, step), checkpoint) in view.all(CHECKPOINTS)? {
        attempts.insert(attempt);
        if !(held(&checkpoint.skeleton) && checkpoint.sessions.iter().all(whole)) {
            batch.remove(CHECKPOINTS, &key);
            lost.push(format!("the checkpoint of step {step}"));
        }
    }
    for row in view.range(SCALARS, ..) {
        attempts.insert(row?.0.2);
    }
    for id in attempts {
        if view.get(ATTEMPTS, &id)?.is_none() {
            batch.put(ATTEMPTS, &id, &new_attempt(None, Value::None.to_nodes()?));
            lost.push(format!("the config of attempt {id}, and the step that it resumed from"));
        }
    }
    for (name, dataset) in view.all(DATASETS)? {
        let rows = view.range(PAGES, (dataset.id, 0)..=(dataset.id, u64::MAX)).map(|row| Ok(row?.1.rows.to_native()));
        if rows.sum::<Result<u64>>()? != dataset.rows {
            batch.remove(DATASETS, &name);
            lost.push(format!("data set {name}"));
        }
    }
    for &kind in StreamKind::ALL {
        for (key, block) in view.all(kind.table())? {
            if matches!(&block.events, Events::Spilled(blob) if !held(blob)) {
                batch.remove(kind.table(), &key);
                lost.push(format!("{kind} events of steps {} to {}", block.min_step, block.max_step));
            }
        }
    }
    Ok(batch)
}
