//! A new run that starts from a checkpoint of another, and shares its packs.

use std::collections::HashSet;
use std::path::Path;

use crate::catalog::{CheckpointInfo, Row, Spans, StreamKind, new_attempt};
use crate::error::IoContext;
use crate::format::columns::FULL_BLOCK_VALUES;
use crate::format::records::{self, Pack, PackContent};
use crate::history::{cut_media, cut_scalars};
use crate::store::{Batch, BlobOptions, RunDir, Store, View, WriterLock};
use crate::{Error, FORMAT_VERSION, Result, migrations};

/// A live parent's retention or merging can remove a pack between the reading of the records and its link.
const TRIES: usize = 64;

/// So many blocks of media may be merged at any moment.
const NEWEST_BLOCKS: usize = 64;

type Packs = Vec<(u64, Pack)>;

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

/// A fork that is still to be made.
pub(crate) struct Fork<'a> {
    pub parent: &'a Store,
    /// The attempt whose timeline is forked, or the last.
    pub attempt: Option<u32>,
    /// Chooses the checkpoint. It is asked again if retention removes its choice.
    pub choose: &'a dyn Fn() -> Result<CheckpointInfo>,
    /// `None` leaves the packs with the parent, which the draft must then be able to read from.
    pub sharing: Option<Sharing>,
}

impl Fork<'_> {
    /// Returns the step that it starts from.
    pub fn create(&self, target: &RunDir) -> Result<u64> {
        let draft = draft_of(target)?;
        self.parent.db.flush()?;
        // A wrong step is refused before anything is created.
        (self.choose)()?;
        let step = self.build(&draft).inspect_err(|_| {
            if WriterLock::holder(&draft).is_none() {
                let _ = std::fs::remove_dir_all(&draft.root);
            }
        })?;
        let renamed = target.fs.rename(&draft.root, &target.root).doing("create", &target.root);
        renamed.inspect_err(|_| drop(std::fs::remove_dir_all(&draft.root)))?;
        target.root.parent().map_or(Ok(()), |parent| target.sync_dir(parent)).map(|()| step)
    }

    /// Makes the fork in a folder, in which a kill may leave half of it.
    pub fn build(&self, draft: &RunDir) -> Result<u64> {
        if let Some(pid) = WriterLock::holder(draft) {
            return Err(Error::Locked { path: draft.root.clone(), pid });
        }
        // What a killed fork to the same place left.
        let _ = std::fs::remove_dir_all(&draft.root);
        // Created first, so that nothing slow lies between choosing the packs and taking them.
        let fork = migrations::open_writer(draft, BlobOptions::default())?;
        let mut tries = 1;
        let (spans, step, batch) = loop {
            match self.take(draft) {
                Err(Error::Removed { .. }) if tries < TRIES => tries += 1,
                other => break other?,
            }
        };
        draft.sync_dir(&draft.path(RunDir::PACKS))?;
        batch.split().try_for_each(|part| fork.db.write(part))?;
        if self.parent.db.opened_format() < FORMAT_VERSION {
            migrations::convert(&fork)?;
        }
        cut_scalars(&fork, &spans, false)?;
        cut_media(&fork, &spans)?;
        fork.db.write(fork.db.read(shorten_quiet_stretches)?).map(|()| step)
    }

    /// Gives the draft the packs of a checkpoint, or on failure none. Returns its timeline, its step and its rows.
    fn take(&self, draft: &RunDir) -> Result<(Spans, u64, Batch)> {
        let (parent, info) = (&self.parent.db, (self.choose)()?);
        let (spans, batch, packs) = parent.read(|view| inherit(view, self.attempt, info, parent.root()))?;
        let adopt = |sharing| draft.adopt_packs(parent.dir(), &packs, sharing == Sharing::Link);
        let Err(error) = self.sharing.map_or(Ok(()), adopt) else {
            return Ok((spans, info.step, batch));
        };
        packs.iter().for_each(|(id, _)| drop(draft.fs.remove(&draft.pack(*id))));
        if let Error::Damaged { path, .. } = &error
            && parent.read(|view| view.packs())?.iter().all(|(id, _)| parent.dir().pack(*id) != *path)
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

/// The fork's timeline and rows, and the packs that those refer to. The ones that a live writer removes soonest are first.
fn inherit(view: View<'_>, attempt: Option<u32>, from: CheckpointInfo, parent: &Path) -> Result<(Spans, Batch, Packs)> {
    let mut batch = Batch::default();
    let checkpoint = view.checkpoint(from.key())?.ok_or_else(|| Error::Removed { path: parent.into() })?.owned();
    checkpoint.sessions.iter().for_each(|session| batch.put_session(session));
    batch.put_counters(&checkpoint.counters);

    let attempts = view.attempts()?;
    let inherited = attempts.iter().filter(|(id, _)| attempt.is_none_or(|last| *id <= last));
    inherited.for_each(|(id, record)| batch.put_attempt(*id, record));
    // Events that share a block with inherited ones keep their attempts' numbers, so those are not reused.
    let id = attempts.last().map_or(0, |(id, _)| *id) + 1;
    let config = attempts.into_iter().find(|(id, _)| *id == from.attempt).map(|(_, record)| record.config);
    let own = new_attempt(Some(from.step), config.unwrap_or_default());
    batch.put_attempt(id, &records::Attempt { forked_from: Some(parent.to_string_lossy().into()), ..own });
    batch.summarise(move |summary| {
        (summary.step, summary.checkpoint, summary.attempt) = (from.step, Some(from.step), id)
    });

    let spans = Spans::read(view, attempt)?.up_to(from.step);
    let mut roots = view.roots()?;
    roots.retain(|row| match row {
        Row::Checkpoint((attempt, step)) => spans.contains(*attempt, *step),
        // The fork's sessions are the checkpoint's, and its history is chosen below.
        Row::Session(_) | Row::Events(..) | Row::Block(..) | Row::Format1Scalars(..) => false,
        _ => true,
    });
    roots.extend(view.blocks_on(&spans)?);
    let mut merging = HashSet::new();
    for row in view.all_scalar_rows()?.into_iter().filter(|row| spans.contains(row.key.1, row.min_step)) {
        merging.extend(row.packs().into_iter().filter(|_| row.key.1 + 1 == id && row.count < FULL_BLOCK_VALUES));
        roots.push(row.row());
    }
    merging.extend(view.media_rows()?.iter().rev().take(NEWEST_BLOCKS).flat_map(|row| row.packs()));
    for &kind in StreamKind::ALL {
        for row in view.event_blocks(kind) {
            let (key, block) = row?;
            let kept = kind == StreamKind::Watchpoint || block.count == 0 || spans.may_hold(&block.owned());
            roots.extend(kept.then_some(Row::Events(kind, key)));
        }
    }
    let mut packs = view.copy(view.reach(roots)?, &mut batch)?;
    packs.sort_by_key(|(id, pack)| (!merging.contains(id), pack.content != PackContent::Tensors));
    Ok((spans, batch, packs))
}

/// The fork's next events take the positions of those that it has not inherited, and need not be quiet.
fn shorten_quiet_stretches(view: View<'_>) -> Result<Batch> {
    let mut batch = Batch::default();
    for rank in view.quiet_ranks()? {
        let tail = view.tail(StreamKind::Tensor, rank)?;
        for (start, _) in view.quiet_stretches((rank, tail))?.into_iter().filter(|(_, end)| *end > tail) {
            batch.put_quiet((rank, start), (start < tail).then_some(tail.sequence));
        }
    }
    Ok(batch)
}
