//! One state of a run, captured so that it can be uploaded while training goes on.

use std::collections::{HashMap, HashSet};

use super::bucket::PART_BYTES;
use super::inventory::Inventory;
use crate::format::codec::hash;
use crate::format::random_id;
use crate::format::records::{Hash, Head, MirrorImage, Pack, PackContent};
use crate::store::journal::{Reader, entry_after};
use crate::store::{File, Open, RunDir, Store, View};
use crate::wait::POLL;
use crate::{Error, Result};

const MAX_HELD: usize = 256;

/// A pack's id and length.
pub(super) type PackLen = (u64, u64);

/// Which checkpoints must be in the bucket before a round is published.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    All,
    /// The newest, and the last one before a step. The others too, if they have at most `or_all_within` bytes to send.
    Newest {
        and_before: Option<u64>,
        or_all_within: u64,
    },
}

pub(super) struct Round {
    pub head: Head,
    journal: Reader,
    /// Every pack that the journal names.
    pub packs: HashMap<u64, Pack>,
    /// What must be uploaded before it is published, and what can follow.
    pub first: Vec<PackLen>,
    pub later: Vec<PackLen>,
    /// The packs of the newest checkpoint, if the bucket lacks any tensors.
    pub newest: HashSet<u64>,
    /// An entry that takes the packs of `later` out of the run, with their checkpoints.
    pub amendment: Vec<u8>,
    /// An open pack outlives its removal, so retention cannot keep every checkpoint from getting through.
    pub held: HashMap<u64, Box<dyn File>>,
}

impl Round {
    /// The packs that are `lost` cannot be uploaded, and are not waited for.
    pub fn capture(store: &Store, inventory: &Inventory, lost: &dyn Fn(u64) -> bool, wanted: Wanted) -> Result<Round> {
        for _ in 0..100 {
            let round = store.db.read(|view| {
                let mut journal = Reader::open(store.db.dir(), store.db.run_id())?;
                let is_there = view.head().map_or(Ok(false), |head| journal.seek(&head))?;
                is_there.then(|| Self::plan(view, journal, inventory, lost, wanted)).transpose()
            })?;
            match round {
                Some(round) => return Ok(round),
                // The journal is just starting a new generation.
                None => std::thread::sleep(POLL),
            }
        }
        Err(Error::Displaced { path: store.db.root().to_owned() })
    }

    fn plan(
        view: View<'_>,
        journal: Reader,
        inventory: &Inventory,
        lost: &dyn Fn(u64) -> bool,
        wanted: Wanted,
    ) -> Result<Round> {
        let (head, packs) = (journal.head, HashMap::from_iter(view.packs()?));
        let (mut first, mut later, mut newest, mut amendment) = <(Vec<_>, Vec<_>, HashSet<_>, Vec<_>)>::default();
        first.extend(packs.iter().map(|(id, pack): (&u64, &Pack)| (*id, pack.len)));
        first.retain(|pack| inventory.missing(*pack).next().is_some());
        let holds_tensors = |id: &u64| packs[id].content == PackContent::Tensors;
        if first.iter().any(|(id, _)| holds_tensors(id)) {
            let timeline = view.checkpoints(None)?;
            newest = view.tensor_packs(timeline.last().map(|it| it.key()))?;
            if let Wanted::Newest { and_before, or_all_within } = wanted {
                let good =
                    view.tensor_packs(timeline.iter().rfind(|it| Some(it.step) < and_before).map(|it| it.key()))?;
                let can_wait = |id: &u64| holds_tensors(id) && !newest.contains(id) && !good.contains(id) && !lost(*id);
                later.extend(first.extract_if(.., |(id, _)| can_wait(id)));
                if inventory.missing_bytes(later.iter().copied()) <= or_all_within {
                    first.append(&mut later);
                }
            }
        }
        if !later.is_empty() {
            let removal = view.without_packs(&later.iter().map(|(id, _)| *id).collect())?;
            amendment = entry_after(&head, &view.entry_for(removal)?);
        }
        // Merges soon remove the small packs of history, and there may be too many of them to hold.
        first.sort_by_key(|(id, len)| (holds_tensors(id), *len));
        Ok(Round { head, journal, packs, first, later, newest, amendment, held: HashMap::new() })
    }

    /// Opens the packs that are uploaded last, in the first of these folders that has them.
    pub fn hold(&mut self, dirs: &[&RunDir]) {
        let open = |id| dirs.iter().find_map(|dir| dir.fs.open(&dir.pack(id), Open::Read).ok());
        self.held = self.first.iter().rev().take(MAX_HELD).filter_map(|&(id, _)| Some((id, open(id)?))).collect();
    }

    /// Cuts the journal into segments, and gives `put` those that `before` lacks.
    ///
    /// A new segment takes in the last ones unless they are far larger. So there are O(log n) of them, and each byte is
    /// uploaded O(log n) times.
    pub fn segments(
        &self,
        before: Option<&MirrorImage>,
        mut put: impl FnMut(u64, Vec<u8>) -> Result<()>,
    ) -> Result<Vec<(u64, u64, Hash)>> {
        let before = before.filter(|image| image.journal.generation == self.head.generation);
        let (mut segments, mut start) = before.map_or((Vec::new(), 0), |it| (it.segments.clone(), it.journal.end));
        let end = self.head.end;
        while let Some((_, len, _)) =
            segments.pop_if(|(_, len, _)| *len <= 2 * (end - start) && *len + end - start <= PART_BYTES)
        {
            start -= len;
        }
        for offset in (start..end).step_by(PART_BYTES as usize) {
            let (id, bytes) = (random_id(), self.journal.copy(offset..end.min(offset + PART_BYTES))?);
            segments.push((id, bytes.len() as u64, hash(&bytes)));
            put(id, bytes)?;
        }
        Ok(segments)
    }
}
