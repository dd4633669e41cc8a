//! A new run that starts from a checkpoint of another, and shares its packs.

use std::collections::HashSet;
use std::path::Path;

use super::references::References;
use super::{CheckpointInfo, Run, Timeline, Which};
use crate::debugger::{Spans, StreamKind, cut_scalars};
use crate::error::IoContext;
use crate::memory::Counters;
use crate::storage::records::{self, Events, Extent, Pack, PackContent};
use crate::storage::tables::*;
use crate::storage::{Batch, RunDir, View, WriterLock, now_ms};
use crate::{Error, Result};

/// A live parent's retention can remove a pack between the reading of the records and its link.
const TRIES: usize = 64;

/// How a fork gets its packs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharing {
    /// Hard links, which cost nothing and outlive the parent; copies where links are impossible.
    #[default]
    Link,
    /// Copies, for a backup that shares no bytes with the run.
    Copy,
}

impl Run {
    /// Forks the timeline: see [`Timeline::fork`].
    pub fn fork(&self, path: impl AsRef<Path>, which: impl Into<Which>) -> Result<u64> {
        self.timeline().fork(path, which, Sharing::Link)
    }
}

impl Timeline<'_> {
    /// Creates a run at `path`, a missing or empty folder, with the history and the checkpoints up to
    /// `which`, and the data sets. Returns that step. A live run will do, and a kill leaves no half run.
    pub fn fork(&self, path: impl AsRef<Path>, which: impl Into<Which>, sharing: Sharing) -> Result<u64> {
        let (which, target) = (which.into(), RunDir::on(self.core.store.dir().fs.clone(), path.as_ref())?);
        let draft = draft_of(&target)?;
        self.core.store.flush()?;
        // A wrong step is refused before anything is created.
        self.choose(&self.checkpoints()?, which)?;
        let step = self.build(&draft, which, sharing).inspect_err(|_| {
            if WriterLock::holder(&draft).is_none() {
                let _ = std::fs::remove_dir_all(&draft.root);
            }
        })?;
        let renamed = target.fs.rename(&draft.root, &target.root).doing("create", &target.root);
        renamed.inspect_err(|_| drop(std::fs::remove_dir_all(&draft.root)))?;
        target.root.parent().map_or(Ok(()), |parent| target.sync_dir(parent)).map(|()| step)
    }

    fn build(&self, draft: &RunDir, which: Which, sharing: Sharing) -> Result<u64> {
        if let Some(pid) = WriterLock::holder(draft) {
            return Err(Error::Locked { path: draft.root.clone(), pid });
        }
        // What a killed fork to the same place left.
        let _ = std::fs::remove_dir_all(&draft.root);
        // Created first, so that nothing slow lies between choosing the packs and taking them.
        let fork = super::Options::new().open_in(draft.clone())?;
        let mut tries = 1;
        let (step, batch) = loop {
            match self.take(draft, which, sharing) {
                Err(Error::Removed { .. }) if tries < TRIES => tries += 1,
                other => break other?,
            }
        };
        draft.sync_dir(&draft.path(RunDir::PACKS))?;
        batch.split().try_for_each(|part| fork.core.store.write(part))?;
        fork.close().map(|()| step)
    }

    /// Gives the draft the packs of a checkpoint, or on failure none. Returns its step and the fork's records.
    fn take(&self, draft: &RunDir, which: Which, sharing: Sharing) -> Result<(u64, Batch)> {
        let parent = &self.core.store;
        let info = self.choose(&self.checkpoints()?, which)?;
        let (batch, mut packs) = parent.read(|view| inherit(view, self.attempt, info, parent.root()))?;
        // Retention removes only packs of tensors, so those go first.
        packs.sort_by_key(|(_, pack)| pack.content != PackContent::Tensors);
        let Err(error) = draft.adopt_packs(parent.dir(), &packs, sharing == Sharing::Link) else {
            return Ok((info.step, batch));
        };
        packs.iter().for_each(|(id, _)| drop(draft.fs.remove(&draft.pack(*id))));
        if let Error::Damaged { path, .. } = &error
            && let Some((id, _)) = packs.iter().find(|(id, _)| parent.dir().pack(*id) == *path)
            && parent.read(|view| view.get(PACKS, id))?.is_none()
        {
            return Err(Error::Removed { path: parent.root().to_owned() });
        }
        Err(error)
    }
}

/// The hidden sibling in which a fork is built.
fn draft_of(target: &RunDir) -> Result<RunDir> {
    let occupied =
        || Error::Invalid(format!("cannot fork into {}: it is not a new or empty folder", target.root.display()));
    if target.root.is_file() {
        return Err(occupied());
    }
    match target.fs.list(&target.root).doing("list", &target.root) {
        Ok(names) if !names.is_empty() => return Err(occupied()),
        Ok(_) | Err(Error::NotFound { .. }) => {}
        Err(error) => return Err(error),
    }
    let name = target.root.file_name().ok_or_else(occupied)?.to_string_lossy();
    RunDir::on(target.fs.clone(), &target.root.with_file_name(format!(".{name}.forking")))
}

/// The fork's records, and the packs that they refer to.
fn inherit(
    view: View<'_>,
    attempt: Option<u32>,
    from: CheckpointInfo,
    parent: &Path,
) -> Result<(Batch, Vec<(u64, Pack)>)> {
    let mut batch = Batch::default();
    let checkpoint = view
        .get(CHECKPOINTS, &(from.attempt, from.step))?
        .ok_or_else(|| Error::Removed { path: parent.into() })?
        .owned();
    checkpoint.sessions.iter().for_each(|session| batch.put(SESSIONS, &session.id, session));
    Counters::stage(&checkpoint.counters, &mut batch);

    let attempts: Vec<_> =
        view.all(ATTEMPTS)?.into_iter().filter(|(id, _)| attempt.is_none_or(|last| *id <= last)).collect();
    attempts.iter().for_each(|(id, record)| batch.put(ATTEMPTS, id, record));
    // Events that share a block with inherited ones keep their attempts' numbers, so those are not reused.
    let id = view.range(ATTEMPTS, ..).next_back().transpose()?.map_or(0, |(id, _)| id) + 1;
    let own = records::Attempt {
        resumed_from: Some(from.step),
        forked_from: Some(parent.to_string_lossy().into()),
        after_crash_at: None,
        started_ms: now_ms(),
        config: attempts
            .into_iter()
            .find(|(id, _)| *id == from.attempt)
            .map(|(_, record)| record.config)
            .unwrap_or_default(),
        repeated: 0,
        difference: None,
    };
    batch.put(ATTEMPTS, &id, &own);
    batch.summarise(move |summary| {
        (summary.step, summary.checkpoint, summary.attempt) = (from.step, Some(from.step), id)
    });

    let spans = Spans::read(view, attempt)?.up_to(from.step);
    let kept = |(attempt, step)| spans.contains(attempt, step);
    let mut references = References::of(view, kept, false)?;
    view.all(CHECKPOINTS)?
        .iter()
        .filter(|(key, _)| kept(*key))
        .for_each(|(key, record)| batch.put(CHECKPOINTS, key, record));
    for row in view.range(SNAPSHOTS, ..) {
        let (id, snapshot) = row?;
        if !references.dead_snapshots.contains(&id) {
            batch.put(SNAPSHOTS, &id, &snapshot.owned());
        }
    }
    cut_scalars(view, &spans, true, &mut batch)?;
    for &kind in StreamKind::ALL {
        for (key, block) in view.all(kind.table())? {
            if kind == StreamKind::Watchpoint || block.count == 0 || spans.may_hold(&block) {
                batch.put(kind.table(), &key, &block);
                if let Events::Spilled(blob) = block.events {
                    references.chunks.extend(blob.chunks);
                }
            }
        }
    }

    let mut used = HashSet::new();
    let mut uses =
        |extent: &Extent| used.extend(if let Extent::Packed { pack, .. } = extent { Some(*pack) } else { None });
    for (hash, chunk) in view.all(CHUNKS)? {
        if chunk.content == PackContent::Values || references.chunks.contains(&hash) {
            uses(&chunk.extent);
            batch.put(CHUNKS, &hash, &chunk);
        }
    }
    for (key, page) in view.all(PAGES)? {
        [&page.matrix.extent, &page.info.extent].into_iter().for_each(&mut uses);
        batch.put(PAGES, &key, &page);
    }
    view.all(DATASETS)?.iter().for_each(|(name, dataset)| batch.put(DATASETS, name, dataset));
    view.all(TOPOLOGY)?.iter().for_each(|(key, record)| batch.put(TOPOLOGY, key, record));
    view.all(IDS)?.iter().for_each(|(kind, last)| batch.put(IDS, kind, last));
    let packs: Vec<_> = view.all(PACKS)?.into_iter().filter(|(id, _)| used.contains(id)).collect();
    packs.iter().for_each(|(id, pack)| batch.put(PACKS, id, pack));
    Ok((batch, packs))
}
