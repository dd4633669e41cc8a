//! Builds a new journal from what is left of a damaged one and of the trees.

use std::collections::BTreeSet;

use super::codec::{Record, owned};
use super::journal::{self, Remains};
use super::records::{Change, Entry, Head, Pack, PackContent, Summary};
use super::scratch::Scratch;
use super::tables::PACKS;
use super::trees::Trees;
use super::{Batch, RunDir, View, random_id, witness};
use crate::error::IoContext;
use crate::{Result, storage::fs::Open};

/// A run's records, gathered in a private database. Nothing in the run changes until [`Salvage::install`].
pub(crate) struct Salvage {
    trees: Trees,
    _scratch: Scratch,
    pub run: u64,
    summary: Summary,
    /// The highest entry number that anything has seen.
    last: u64,
    /// How many committed entries are in neither the journal nor the trees.
    pub lost: u64,
}

impl Salvage {
    /// `run` is the id in `FORMAT`, if that can be read. The caller holds the lock.
    pub fn gather(dir: &RunDir, run: Option<u64>) -> Result<Self> {
        let remains = Remains::read(dir)?;
        let path = dir.path(RunDir::DB);
        let old = path.exists().then(|| Trees::open(&path, false).ok()).flatten().filter(Trees::is_whole);
        let applied = old.as_ref().and_then(|trees| trees.applied.clone());
        let header = remains.as_ref().and_then(|remains| remains.header.clone());
        let run = header
            .as_ref()
            .map(|header| header.run)
            .or(run)
            .or(applied.as_ref().map(|applied| applied.run))
            .unwrap_or_else(random_id);
        let applied = applied.filter(|applied| applied.run == run);

        let scratch = Scratch::create(0)?;
        let trees = Trees::open(&scratch.database(), true)?;
        let sealed = remains.as_ref().map_or(0, |remains| remains.last_sealed);
        let last = [witness::read(dir, run), sealed, header.as_ref().map_or(0, |header| header.image_end)]
            .into_iter()
            .max()
            .unwrap_or(0);
        let mut salvage = Salvage { trees, _scratch: scratch, run, summary: Summary::default(), last, lost: 0 };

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
                salvage.lost += reached.map_or(0, |reached| number - reached - 1);
                salvage.absorb(&entry)?;
                reached = Some(number);
            }
        }
        salvage.lost += salvage.last.saturating_sub(reached.unwrap_or(0));
        salvage.last = salvage.last.max(reached.unwrap_or(0));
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
    pub fn install(mut self, dir: &RunDir) -> Result<Option<String>> {
        // The next writer would take the packs that lost entries named for debris.
        let (known, mut batch) = (self.read(|view| view.all(PACKS))?, Batch::default());
        let known: BTreeSet<u64> = known.into_iter().map(|(id, _)| id).collect();
        let names = dir.fs.list(&dir.path(RunDir::PACKS)).unwrap_or_default();
        for id in names.iter().filter_map(|name| RunDir::pack_id(name)).filter(|id| !known.contains(id)) {
            let len = dir.fs.open(&dir.pack(id), Open::Read).and_then(|file| file.len()).unwrap_or(0);
            batch.put(PACKS, &id, &Pack { len, content: PackContent::Salvaged });
        }
        self.write(batch)?;

        let (old, kept) = (dir.path(RunDir::JOURNAL), format!("journal.damaged-{}", super::now_ms()));
        let kept = match dir.fs.hard_link(&old, &dir.path(&kept)) {
            Err(_) if !old.exists() => None,
            Err(_) => std::fs::copy(&old, dir.path(&kept)).doing("copy", &old).map(|_| Some(kept))?,
            Ok(()) => Some(kept),
        };
        dir.sync_dir(&dir.root)?;
        journal::write_generation(dir, self.run, self.last, |emit| self.trees.image(self.summary, emit))?;
        dir.sync_dir(&dir.root).map(|()| kept)
    }

    fn absorb(&mut self, entry: &Record<Entry>) -> Result<()> {
        self.summary = owned(&entry.summary);
        self.apply(owned(&entry.changes))
    }

    /// The digests are worked out anew, since those of the entries assume that none was lost.
    fn apply(&mut self, changes: Vec<Change>) -> Result<()> {
        let head = Head { generation: 0, sequence: 0, chain: 0, start: 0, end: 0, summary: self.summary };
        let entry = self.trees.entry(changes, self.summary)?;
        self.trees.apply(self.run, &[entry], head)
    }
}
