//! Removes the chunks and packs that nothing needs, and compacts packs that are mostly dead.
//!
//! Compaction copies the live stretches of a pack to a new one, and notes the way in `MOVES`. So no bundle changes.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use super::BlobStore;
use super::pack_reader::PackReader;
use super::packs::PackWriter;
use super::write::CHUNK_BYTES;
use crate::format::codec::{Record, owned};
use crate::format::records::{ArchivedExtent, Bundle, ChunkRef, Extent, Hash, Moved, Pack, PackContent};
use crate::format::tables::{CHUNKS, MOVES, PACKS, SNAPSHOTS};
use crate::store::batch::Batch;
use crate::store::fs::dir::RunDir;
use crate::store::fs::seam::{File, Open};
use crate::store::index::trees::View;
use crate::{ErrorKind, Result};

/// Freeing less takes no time to speak of.
const LARGE_BYTES: u64 = 16 << 20;
const MOST_HELD: usize = 16;

/// The stored bytes that some rows keep alive.
#[derive(Default)]
pub(crate) struct Needs {
    pub chunks: HashSet<ChunkRef>,
    pub bundles: Vec<Bundle>,
    /// The packs of pages, which are needed whole.
    pub whole_packs: HashSet<u64>,
}

/// The offset and the length of each of some stretches of a pack.
type Stretches = Vec<(u64, u64)>;

impl Needs {
    /// The packs that hold them, by the ids that those were written under.
    pub fn packs(&self, view: View<'_>) -> Result<HashSet<u64>> {
        let of_bundles = self.bundles.iter().flat_map(|bundle| &bundle.packs).map(|(id, _)| *id);
        Ok(self.stretches(view)?.into_keys().chain(of_bundles).chain(self.whole_packs.iter().copied()).collect())
    }

    /// What the single chunks need of each pack.
    fn stretches(&self, view: View<'_>) -> Result<HashMap<u64, Stretches>> {
        let mut stretches = HashMap::<_, Stretches>::new();
        for chunk in &self.chunks {
            if !chunk.is_row() {
                stretches.entry(chunk.pack).or_default().push((chunk.offset, chunk.stored.into()));
            } else if let Some(row) = view.get(CHUNKS, &chunk.key)?
                && let ArchivedExtent::Packed { pack, offset, len } = row.extent
            {
                stretches.entry(pack.to_native()).or_default().push((offset.to_native(), len.to_native()));
            }
        }
        Ok(stretches)
    }
}

/// What a sweep looks at.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Tensors,
    All,
}

/// What a sweep would remove. Making it changes nothing.
#[derive(Default)]
pub(crate) struct Sweep {
    chunks: Vec<Hash>,
    /// The packs that go, and those that are more than half dead.
    packs: Vec<Doomed>,
    /// The bundles that need one of those.
    bundles: Vec<Bundle>,
}

struct Doomed {
    id: u64,
    /// The id that its bytes were written under.
    first_id: u64,
    pack: Pack,
    /// What is needed of it, by the offsets that it was written with. `None` if nothing is.
    live: Option<Stretches>,
}

impl Sweep {
    /// Plans to remove what is not needed. Which packs to compact is settled by [`BlobStore::measure`].
    pub fn plan(view: View<'_>, needs: Needs, scope: Scope) -> Result<Self> {
        let (mut sweep, in_scope) =
            (Sweep::default(), |content| scope == Scope::All || content == PackContent::Tensors);
        let rows: HashSet<Hash> = needs.chunks.iter().filter(|chunk| chunk.is_row()).map(|chunk| chunk.key).collect();
        // Most runs have no tensor in a row, and the rows of their events need not be gone through.
        if scope == Scope::All || !rows.is_empty() || view.range(SNAPSHOTS, ..).next().is_some() {
            for row in view.range(CHUNKS, ..) {
                let (key, chunk) = row?;
                sweep.chunks.extend((in_scope(owned(&chunk.content)) && !rows.contains(&key)).then_some(key));
            }
        }
        // Bundles may overlap, so only the largest need says how much of a pack is surely alive.
        let mut largest = HashMap::<u64, u64>::new();
        for &(id, bytes) in needs.bundles.iter().flat_map(|bundle| &bundle.packs) {
            largest.entry(id).and_modify(|largest| *largest = bytes.max(*largest)).or_insert(bytes);
        }
        let moves = view.range(MOVES, ..).map(|row| row.map(|(first_id, moved)| (moved.to.to_native(), first_id)));
        let (first_ids, mut stretches) = (moves.collect::<Result<HashMap<_, _>>>()?, needs.stretches(view)?);
        for (id, pack) in view.all(PACKS)? {
            let first_id = first_ids.get(&id).copied().unwrap_or(id);
            let (live, largest) = (stretches.remove(&first_id), largest.get(&first_id));
            let live = live.or(largest.map(|_| Stretches::new()));
            let may_be_sparse = matches!(pack.content, PackContent::Tensors | PackContent::Events)
                && largest.is_none_or(|&bytes| bytes < pack.len / 2);
            if in_scope(pack.content) && !needs.whole_packs.contains(&id) && (live.is_none() || may_be_sparse) {
                sweep.packs.push(Doomed { id, first_id, pack, live });
            }
        }
        let doomed: HashSet<u64> = sweep.packs.iter().map(|doomed| doomed.first_id).collect();
        sweep.bundles = needs.bundles;
        sweep.bundles.retain(|bundle| bundle.packs.iter().any(|(id, _)| doomed.contains(id)));
        Ok(sweep)
    }

    /// Leaves out the compactions, until the packs in question are twice the size of the largest snapshot.
    ///
    /// That bounds the waste, and a frozen layer then stays in its first pack, so a mirror uploads it only once.
    /// Another host's packs are left for `gc`, or rank 0 would have to download them.
    pub fn compacting_rarely(mut self, dir: &RunDir) -> Self {
        if dir.remote.as_ref().is_some_and(|remote| remote.uploads.get().is_some()) {
            self.packs.retain(|doomed| doomed.live.is_none() || !dir.is_remote(doomed.id));
        }
        let size = |bundle: &Bundle| bundle.packs.iter().map(|(_, bytes)| bytes).sum::<u64>();
        let sparse: u64 = self.packs.iter().filter(|it| it.live.is_some()).map(|doomed| doomed.pack.len).sum();
        if self.bundles.iter().any(|bundle| sparse <= 2 * size(bundle)) {
            self.packs.retain(|doomed| doomed.live.is_none());
            self.bundles.clear();
        }
        self
    }

    /// Opens the large packs that go. Unlinking them is then quick, and their space is freed when the result is dropped.
    pub fn hold_large(&self, dir: &RunDir) -> Vec<Box<dyn File>> {
        // A compaction needs the room at once.
        let compacts = self.packs.iter().any(|doomed| doomed.live.is_some());
        let large = self.packs.iter().filter(|doomed| !compacts && doomed.pack.len >= LARGE_BYTES).take(MOST_HELD);
        large.filter_map(|doomed| dir.fs.open(&dir.pack(doomed.id), Open::Read).ok()).collect()
    }

    /// The bytes that it would free. Of a pack in another folder only the link goes, since a fork may share the file.
    pub fn freed_bytes(&self, dir: &RunDir) -> u64 {
        let own = self.packs.iter().filter(|doomed| dir.pack_target(doomed.id) == dir.pack(doomed.id));
        own.map(|doomed| doomed.pack.len - doomed.live_bytes()).sum()
    }
}

impl Doomed {
    fn live_bytes(&self) -> u64 {
        self.live.iter().flatten().fold(0, |sum, (_, len)| len.saturating_add(sum))
    }
}

/// Sorts stretches, and joins those that touch.
fn join(stretches: &mut Stretches) {
    stretches.sort_unstable();
    stretches.dedup_by(|(next, next_len), (start, len)| {
        let touches = *next - *start <= *len;
        *len = if touches { (*next - *start).saturating_add(*next_len).max(*len) } else { *len };
        touches
    });
}

impl BlobStore {
    /// Keeps chunks from being swept for as long as the result lives.
    pub fn pin(&self, chunks: Vec<ChunkRef>) -> Arc<[ChunkRef]> {
        let chunks = Arc::from(chunks);
        if self.db.is_writer() {
            let pins = &mut *self.pins.lock();
            if pins.len() == pins.capacity() {
                pins.retain(|pin| pin.strong_count() > 0);
                pins.reserve(pins.len());
            }
            pins.push(Arc::downgrade(&chunks));
        }
        chunks
    }

    pub fn add_pinned(&self, needs: &mut Needs) {
        self.pins.lock().iter().filter_map(Weak::upgrade).for_each(|chunks| needs.chunks.extend(&*chunks));
    }

    /// Reads the bundles that need a pack which may be sparse, and leaves in the plan only the packs that are.
    pub fn measure(&self, mut sweep: Sweep) -> Result<Sweep> {
        let mut packs: HashMap<u64, Doomed> = sweep.packs.into_iter().map(|it| (it.first_id, it)).collect();
        for bundle in std::mem::take(&mut sweep.bundles) {
            let chunks = match self.chunks_of(&bundle) {
                // Nobody knows what it needs of its packs, so they stay as they are.
                Err(error) if matches!(error.kind(), ErrorKind::Damage | ErrorKind::NotFound) => {
                    bundle.packs.iter().for_each(|(id, _)| _ = packs.remove(id));
                    continue;
                }
                chunks => chunks?,
            };
            for chunk in chunks {
                let live = packs.get_mut(&chunk.pack).and_then(|doomed| doomed.live.as_mut());
                live.into_iter().for_each(|live| live.push((chunk.offset, chunk.stored.into())));
            }
            for (id, _) in &bundle.packs {
                packs.get_mut(id).and_then(|doomed| doomed.live.as_mut()).map(join);
            }
        }
        packs.values_mut().filter_map(|doomed| doomed.live.as_mut()).for_each(join);
        let goes = |doomed: &Doomed| doomed.live.is_none() || doomed.live_bytes() < doomed.pack.len / 2;
        Ok(Sweep { packs: packs.into_values().filter(goes).collect(), ..sweep })
    }

    /// Writes `batch` with a measured sweep's removals, and then frees the space. The caller holds the commit lock.
    pub fn sweep(&self, sweep: &Sweep, mut batch: Batch) -> Result<()> {
        sweep.chunks.iter().for_each(|hash| batch.remove(CHUNKS, hash));
        let (dead, sparse): (Vec<_>, Vec<_>) = sweep.packs.iter().partition(|doomed| doomed.live.is_none());
        let gone: HashSet<u64> = dead.iter().map(|doomed| doomed.first_id).collect();
        if !gone.is_empty() {
            self.db.shared.known.lock().forget(|chunk| gone.contains(&chunk.pack));
        }
        dead.iter().filter(|it| it.first_id != it.id).for_each(|doomed| batch.remove(MOVES, &doomed.first_id));
        self.retire(&Vec::from_iter(dead.iter().map(|doomed| doomed.id)), batch)?;
        // Each in an entry of its own: compaction needs room, which the removals may only now have made.
        sparse.into_iter().try_for_each(|doomed| match self.compact(doomed) {
            // A damaged pack stays where `verify` can name it.
            Err(error) if error.kind() == ErrorKind::Damage => Ok(()),
            outcome => outcome,
        })
    }

    /// Frees some space on a disk that has none for a sweep's entry, and says whether it could.
    ///
    /// An unused `db/` goes first, since it can be rebuilt. Then goes a pack that the sweep would remove anyway, ahead
    /// of its entry. After a kill in between, the checkpoints that were to go are damaged until they are swept again.
    pub fn make_room(&self, sweep: &Sweep) -> bool {
        // Removing a link to a pack that a fork shares, or that lies on another disk, frees nothing.
        let is_own = |path: &PathBuf| path.symlink_metadata().is_ok_and(|file| file.is_file() && file.nlink() == 1);
        let dead = sweep.packs.iter().filter(|doomed| doomed.live.is_none()).map(|it| self.db.dir().pack(it.id));
        self.db.remove_unused_files() || dead.filter(is_own).any(|path| self.db.dir().fs.remove(&path).is_ok())
    }

    fn compact(&self, doomed: &Doomed) -> Result<()> {
        let before = self.db.read(|view| view.get(MOVES, &doomed.first_id))?;
        let (mut reader, mut buffer) = (PackReader::new(self.db.dir()), Vec::new());
        let mut target = PackWriter::create(self.db.dir(), doomed.pack.content)?;
        let mut moved = Moved { to: target.id, ranges: Vec::new() };
        for &(start, len) in doomed.live.iter().flatten() {
            moved.ranges.push([start, len, target.record.len]);
            for offset in (start..start + len).step_by(CHUNK_BYTES) {
                let len = (start + len - offset).min(CHUNK_BYTES as u64);
                let unmoved = Some(Extent::Packed { pack: doomed.id, offset, len });
                // A tensor that was loaded just as its checkpoint went can pin what an earlier compaction left out.
                let Some(extent) = before.as_ref().map_or(unmoved, |it| it.extent(offset, len)) else { return Ok(()) };
                buffer.resize(len as usize, 0);
                reader.fill(&extent, &mut buffer)?;
                target.append(&buffer)?;
            }
        }
        let (mut batch, kept) = (Batch::default(), Record::of(&moved));
        let is_gone = |it: &ChunkRef| it.pack == doomed.first_id && kept.extent(it.offset, it.stored.into()).is_none();
        self.db.shared.known.lock().forget(is_gone);
        batch.put(MOVES, &doomed.first_id, &moved);
        batch.open.push(target);
        self.retire(&[doomed.id], batch)
    }

    /// Writes `batch` with the removal of these packs, and unlinks them. After a kill in between, the next writer does.
    pub fn retire(&self, packs: &[u64], mut batch: Batch) -> Result<()> {
        packs.iter().for_each(|id| batch.remove(PACKS, id));
        if !batch.is_empty() {
            self.db.write(batch)?;
        }
        for id in packs {
            let _ = self.db.dir().fs.remove(&self.db.dir().pack(*id));
        }
        Ok(())
    }
}
