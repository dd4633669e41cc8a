//! Builds a new journal from what is left of a damaged one and of the trees.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use tempfile::TempDir;

use super::closed;
use super::db_folder::room_for;
use super::trees::{Trees, View};
use crate::error::IoContext;
use crate::format::codec::{Record, owned};
use crate::format::records::{Change, Entry, Head, Pack, PackContent, Summary};
use crate::format::tables::PACKS;
use crate::format::{now_ms, random_id};
use crate::store::batch::Batch;
use crate::store::fs::dir::RunDir;
use crate::store::fs::process::claim_sled;
use crate::store::fs::seam::{Disk, FileSystem, Open};
use crate::store::journal::{self, Remains, last_entry};
use crate::{Error, Result};

/// A run's records, gathered in memory. Nothing in the run changes until [`Salvage::install`].
pub(crate) struct Salvage {
    trees: Trees,
    pub run: u64,
    summary: Summary,
    /// The highest entry number that anything has seen.
    last: u64,
    /// The committed entries that are in neither the journal nor the trees.
    pub gaps: Vec<Gap>,
}

/// Consecutive entries that are lost.
pub(crate) struct Gap {
    pub entries: u64,
    /// The step that the run had reached before them.
    pub from_step: u64,
    /// The checkpoints that their seals name.
    pub checkpoints: BTreeSet<u64>,
}

impl Salvage {
    /// `run` is the id in `FORMAT`, if that can be read. The caller holds the lock.
    pub fn gather(dir: &RunDir, run: Option<u64>) -> Result<Self> {
        let copy = copy_of_database(dir)?;
        let old = copy.as_ref().and_then(|copy| Trees::in_sled(copy.path()).ok()).filter(Trees::is_whole);
        let applied = old.as_ref().and_then(|trees| trees.applied.clone());
        // Where `FORMAT` and the trees agree, a journal that does not is another run's.
        let agreed = run.filter(|&run| applied.as_ref().is_some_and(|applied| applied.run == run));
        let remains = Remains::read(dir)?
            .filter(|remains| remains.header.as_ref().zip(agreed).is_none_or(|(header, run)| header.run == run));
        let header = remains.as_ref().and_then(|remains| remains.header.clone());
        let run = header
            .as_ref()
            .map(|header| header.run)
            .or(run)
            .or(applied.as_ref().map(|applied| applied.run))
            .unwrap_or_else(random_id);
        let applied = applied.filter(|applied| applied.run == run);

        let trees = Trees::in_memory(dir.path(RunDir::JOURNAL));
        let sealed = remains.as_ref().map_or(0, |remains| remains.last_sealed);
        let last = [last_entry::read(dir, run), sealed, header.as_ref().map_or(0, |header| header.image_end)]
            .into_iter()
            .max()
            .unwrap_or(0);
        let mut salvage = Salvage { trees, run, summary: Summary::default(), last, gaps: Vec::new() };

        // Trees from before this generation lack removals that its image no longer mentions, so
        // they serve only if they had reached the very entry that the image was taken at.
        let start = header.as_ref().map(|header| header.start);
        let generation = remains.as_ref().and_then(|remains| remains.generation);
        let mut reached = start;
        if let (Some(old), Some(applied)) = (&old, applied)
            && (generation.is_none_or(|generation| generation == applied.head.generation)
                || start <= Some(applied.head.sequence))
        {
            old.image(applied.head.summary, &mut |entry| salvage.absorb(&entry))?;
            reached = Some(applied.head.sequence);
        }
        for entry in remains.iter().flat_map(Remains::entries) {
            let (number, entry) = entry?;
            if reached.is_none_or(|reached| number > reached) {
                // With no number to count from, at least the file's first entry is lost.
                let first = || remains.as_ref().and_then(Remains::first).unwrap_or(number.saturating_sub(1));
                let expected = reached.map_or_else(first, |reached| reached + 1);
                salvage.note_gap(expected..=number.saturating_sub(1), remains.as_ref());
                salvage.absorb(&entry)?;
                reached = Some(number);
            }
        }
        salvage.note_gap(reached.unwrap_or(0) + 1..=salvage.last, remains.as_ref());
        salvage.last = salvage.last.max(reached.unwrap_or(0));
        if !salvage.is_empty() {
            salvage.write(salvage.read(|view| unknown_packs(view, dir))?)?;
        }
        Ok(salvage)
    }

    /// Whether any record was found.
    pub fn is_empty(&self) -> bool {
        self.trees.applied.is_none()
    }

    pub fn read<T>(&self, query: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        self.trees.read(query)
    }

    pub fn write(&mut self, batch: Batch) -> Result<()> {
        batch.summary.iter().for_each(|change| change(&mut self.summary));
        self.apply(batch.changes)
    }

    /// Puts the new journal in place. Returns the name under which the old one is kept.
    pub fn install(self, dir: &RunDir) -> Result<Option<String>> {
        let (old, kept) = (dir.path(RunDir::JOURNAL), format!("journal.damaged-{}", now_ms()));
        let kept = match dir.fs.hard_link(&old, &dir.path(&kept)) {
            Err(_) if !old.exists() => None,
            Err(_) => std::fs::copy(&old, dir.path(&kept)).doing("copy", &old).map(|_| Some(kept))?,
            Ok(()) => Some(kept),
        };
        dir.sync_dir(&dir.root)?;
        journal::write_generation(dir, self.run, self.last, |emit| self.trees.image(self.summary, emit))?;
        dir.sync_dir(&dir.root).map(|()| kept)
    }

    fn note_gap(&mut self, numbers: RangeInclusive<u64>, remains: Option<&Remains>) {
        if numbers.is_empty() {
            return;
        }
        let sealed = remains.into_iter().flat_map(|remains| remains.summaries.range(numbers.clone()));
        let checkpoints = sealed.filter_map(|(_, summary)| summary.checkpoint);
        self.gaps.push(Gap {
            entries: numbers.end() - numbers.start() + 1,
            from_step: self.summary.step,
            checkpoints: checkpoints.filter(|&step| Some(step) != self.summary.checkpoint).collect(),
        });
    }

    fn absorb(&mut self, entry: &Record<Entry>) -> Result<()> {
        self.summary = owned(&entry.summary);
        self.apply(owned(&entry.changes))
    }

    /// The digests are worked out anew, since those of the entries assume that none was lost.
    fn apply(&mut self, mut changes: Vec<Change>) -> Result<()> {
        let head = Head { generation: 0, sequence: 0, chain: 0, start: 0, end: 0, summary: self.summary };
        let (entry, _) = self.trees.entry(&mut changes, self.summary)?;
        self.trees.apply(self.run, &[entry], head)
    }
}

/// Rows for the packs that have none. Lost entries may have named them, and a writer would take them for debris.
pub(crate) fn unknown_packs(view: View<'_>, dir: &RunDir) -> Result<Batch> {
    let mut batch = Batch::default();
    for id in dir.pack_ids() {
        if view.get(PACKS, &id)?.is_none() {
            let len = dir.fs.open(&dir.pack(id), Open::Read).and_then(|file| file.len()).unwrap_or(0);
            batch.put(PACKS, &id, &Pack { len, content: PackContent::Salvaged });
        }
    }
    Ok(batch)
}

/// sled changes the files that it opens, so it gets a copy, and none of files that are known to be damaged.
fn copy_of_database(dir: &RunDir) -> Result<Option<TempDir>> {
    let path = dir.path(RunDir::DB);
    let names = closed::files(&path).unwrap_or_default();
    if names.is_empty() || closed::is_changed(&path) {
        return Ok(None);
    }
    if !claim_sled() {
        let advice = "a process that was forked after its parent wrote a run cannot read db/; repair it in another";
        return Err(Error::Invalid(format!("cannot repair {}: {advice}", dir.root.display())));
    }
    let bytes: u64 = names.iter().filter_map(|name| path.join(name).metadata().ok()).map(|file| file.len()).sum();
    let has_room = |parent: &&std::path::PathBuf| Disk.free_bytes(parent).is_ok_and(|free| free >= room_for(bytes));
    let parents = [std::env::temp_dir(), dir.root.clone()];
    let parent = parents.iter().find(has_room).ok_or_else(|| Error::DiskFull { path: dir.root.clone() })?;
    let copy = TempDir::with_prefix_in("lastgood-repair-", parent).doing("create a folder in", parent)?;
    for name in names {
        let to = copy.path().join(&name);
        to.parent().map_or(Ok(()), std::fs::create_dir_all).doing("create", &to)?;
        std::fs::copy(path.join(&name), &to).doing("copy", &path.join(name))?;
    }
    Ok(Some(copy))
}
