//! Makes a damaged run open again, and destroys nothing.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use super::Verification;
use crate::catalog::{Position, Referent, Row, new_attempt};
use crate::store::{Batch, Format, RunDir, Salvage, View, WriterLock};
use crate::{Error, ErrorKind, Result, Value, migrations};

/// What [`Run::repair`](crate::Run::repair) did.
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

impl Repair {
    /// `reopen` opens the run for writing and closes it again.
    pub(crate) fn of(dir: RunDir, reopen: impl Fn() -> Result<()>) -> Result<Self> {
        let mut repair = Repair::default();
        if matches!(migrations::open_reader(dir.clone()), Err(Error::Damaged { path, .. }) if path == dir.path(RunDir::FORMAT))
            && let Some(format) = Format::of_journal(&dir)
        {
            let _lock = WriterLock::acquire(&dir)?;
            format.write(&dir)?;
            repair.rebuilt.push(dir.path(RunDir::FORMAT));
        }
        let id = match migrations::run_id(&dir) {
            Err(error) if error.kind() == ErrorKind::Damage => None,
            other => Some(other?),
        };
        match accounts_for_all(&dir).and_then(|all| all.then(&reopen).transpose()) {
            Ok(Some(())) => {}
            Err(error) if error.kind() != ErrorKind::Damage => return Err(error),
            _ => rebuild(&dir, id, &mut repair)?,
        }
        reopen()?;
        Ok(Repair { remaining: Verification::of(dir, |_, _| ())?, ..repair })
    }
}

/// A writer removes the packs that no entry names. They may be all that is left of a journal's lost end.
fn accounts_for_all(dir: &RunDir) -> Result<bool> {
    let store = migrations::open_reader(dir.clone())?;
    let known: HashSet<u64> = store.db.read(|view| view.packs())?.into_iter().map(|(id, _)| id).collect();
    Ok(store.db.opening_warning()?.is_none() && dir.pack_ids().iter().all(|id| known.contains(id)))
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
    let held: HashSet<u64> = salvage.read(|view| view.checkpoint_keys())?.into_iter().map(|(_, step)| step).collect();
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
            (salvage.read(|view| view.checkpoints(None))?.pop().map(|info| info.step), Batch::default());
        batch.summarise(move |summary| summary.checkpoint = newest);
        salvage.write(batch)?;
    }
    // Nothing says which format the rows have, and a migration leaves those of a later one as they are.
    let format = Format { version: 1, run: salvage.run };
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
    let (mut batch, explicit) = (Batch::default(), view.explicit_snapshots()?);
    let others = view.roots()?.into_iter().filter(|row| !matches!(row, Row::Snapshot(_)));
    for row in view.snapshot_rows()?.chain(others) {
        if view.is_complete(&row)? && has_all_pages(view, &row)? {
            continue;
        }
        batch.remove_row(&row);
        match &row {
            Row::Snapshot(id) => {
                lost.extend(explicit.iter().any(|(own, _)| own == id).then(|| format!("snapshot {id}")))
            }
            Row::Session(id) => lost.push(format!("the latest variables of session {id}")),
            Row::Checkpoint((_, step)) => lost.push(format!("the checkpoint of step {step}")),
            Row::Dataset(name) => lost.push(format!("data set {name}")),
            _ => {
                _ = view.targets(&row, |target| {
                    lost.extend(if let Referent::Blob(_, name) | Referent::Bundle(_, name) = target {
                        Some(name())
                    } else {
                        None
                    })
                })?
            }
        }
    }
    let mut attempts = BTreeSet::from([view.summary().attempt.max(1)]);
    attempts.extend(view.checkpoint_keys()?.into_iter().map(|(attempt, _)| attempt));
    attempts.extend(view.all_scalar_rows()?.into_iter().map(|row| row.key.1));
    attempts.extend(view.media_rows()?.into_iter().map(|row| row.key.1));
    for id in &attempts - &view.attempt_ids()?.into_iter().collect() {
        batch.put_attempt(id, &new_attempt(None, Value::None.to_nodes()?));
        lost.push(format!("the config of attempt {id}, and the step that it resumed from"));
    }
    // These only save time, and were worked out from what may be lost.
    batch.put_best_so_far(None);
    for rank in view.quiet_ranks()? {
        let stretches = view.quiet_stretches((rank, Position::default()))?;
        stretches.into_iter().for_each(|(start, _)| batch.put_quiet((rank, start), None));
    }
    Ok(batch)
}

/// A data set does not list its pages, so only their rows' sum shows that one is gone.
fn has_all_pages(view: View<'_>, row: &Row) -> Result<bool> {
    let Some(dataset) = (if let Row::Dataset(name) = row { view.dataset(name)? } else { None }) else {
        return Ok(true);
    };
    Ok(view.pages(dataset.id).map(|page| Ok(page?.1.rows.to_native())).sum::<Result<u64>>()? == dataset.rows)
}
