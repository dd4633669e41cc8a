//! A checkpoint of several ranks once more, in a part for each, so that a rank reads the records of little but its own.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::image::Chunks;
use super::manifest::{Holdings, Manifest, RankChanges, narrow};
use super::tensor::tensor_record;
use super::tiles::Tile;
use super::{Tensor, flat};
use crate::catalog::SnapshotRow;
use crate::format::records::{self, Blob, ChunkRef, CommonPart, Node, RankPart, Skeleton};
use crate::store::{BundleWriter, Store};
use crate::{DType, Error, Result, Value};

/// Parts on their way into a bundle.
pub(crate) struct NewParts(Manifest<Tensor>);

impl NewParts {
    /// `None` for a state of one rank. `list` has its stored tensors.
    pub fn of<'a>(
        skeleton: &Skeleton,
        holdings: Holdings,
        list: impl Iterator<Item = (&'a str, &'a Tensor)>,
    ) -> Option<Self> {
        let manifest = (holdings.len() > 1).then(|| flat::decode(skeleton, list))??;
        Some(NewParts(Manifest { holdings, ..manifest }))
    }

    pub fn write(self, bundle: &mut BundleWriter<'_>) -> Result<()> {
        let Manifest { tensors, ranks, holdings, sharded, .. } = self.0;
        let mut common = CommonPart::default();
        common.tensors = bare(tensors, &mut common.chunks);
        common.sharded = sharded.iter().map(|it| (it.name.clone(), it.dtype.clone(), it.shape.clone())).collect();
        let changes = [None].into_iter().chain(ranks.into_iter().map(Some));
        let parts = changes.zip(holdings).map(|(changes, held)| {
            let mut part = RankPart::default();
            if let Some(RankChanges { values, own, absent }) = changes {
                (part.values, part.own, part.absent) = (values, bare(own, &mut part.chunks), absent);
            }
            for (tensor, shard) in held {
                let (shard, corner) = &sharded[tensor as usize].shards[shard as usize];
                part.shards.push((tensor, corner.clone(), shard.shape().iter().map(|&len| len as u64).collect()));
                part.chunks.extend(chunks_of(shard));
            }
            part
        });
        bundle.add_parts(&common, parts)
    }
}

/// The tensors' records. Their chunks go to `chunks`.
fn bare(tensors: Vec<(String, Tensor)>, chunks: &mut Vec<ChunkRef>) -> Vec<(String, records::Tensor)> {
    chunks.extend(tensors.iter().flat_map(|(_, tensor)| chunks_of(tensor)));
    let record = |it: Tensor| tensor_record(it.dtype(), it.shape(), Blob { len: it.size(), chunks: Vec::new() });
    tensors.into_iter().map(|(name, tensor)| (name, record(tensor))).collect()
}

fn chunks_of(tensor: &Tensor) -> &[ChunkRef] {
    tensor.stored().map_or(&[], |(chunks, _)| chunks)
}

/// Stored parts. A rank's is read when it is first needed.
pub(crate) struct Parts {
    store: Arc<Store>,
    /// Whose tensors these are, for errors.
    owner: String,
    values: Vec<Node>,
    pub common: Vec<(String, Tensor)>,
    sharded: Vec<(String, DType, Vec<usize>)>,
    places: Vec<Vec<ChunkRef>>,
    /// The ranks that committed what the reading rank stands in for. Its shards are looked for there first.
    near: Range<usize>,
    read: Mutex<HashMap<usize, Arc<Part>>>,
}

struct Part {
    changes: RankChanges<Tensor>,
    /// By the tensor's place in `sharded`.
    shards: HashMap<usize, Vec<Tile>>,
}

impl Parts {
    /// `None` if the snapshot has no parts. The reader is one `rank` among `size`, which may not be those that committed.
    pub fn open(store: &Arc<Store>, snapshot: u64, owner: &str, (rank, size): (u32, u32)) -> Result<Option<Arc<Self>>> {
        let Some(SnapshotRow::Bundled(space)) = store.db.read(|view| view.snapshot(snapshot))? else { return Ok(None) };
        let contents = store.blobs.contents(&space.bundle)?;
        let Some((values, CommonPart { tensors, sharded, chunks })) = store.blobs.read_common(&contents)? else {
            return Ok(None);
        };
        let common = named(store, owner, tensors, &mut Chunks::from(chunks))?;
        let sharded = sharded.into_iter().map(|(name, dtype, shape)| {
            let (shape, dtype) = (narrow(&shape), dtype.parse::<DType>().ok()?);
            dtype.bytes_for(&shape).map(|_| (name, dtype, shape))
        });
        let sharded = sharded.collect::<Option<_>>().ok_or_else(|| senseless(store))?;
        let (places, store, owner, read) = (contents.into_rank_parts(), store.clone(), owner.into(), Mutex::default());
        let start = |rank: u32| rank as usize * places.len() / size as usize;
        let near = start(rank)..start(rank + 1);
        Ok(Some(Arc::new(Parts { store, owner, values, common, sharded, places, near, read })))
    }

    /// One rank's values and tensors, with sharded tensors whole.
    pub fn state(self: &Arc<Self>, rank: u32) -> Result<(Value, IndexMap<String, Tensor>)> {
        let values = Value::from_nodes(self.values.clone()).ok_or_else(|| senseless(&self.store))?;
        let mut tensors = IndexMap::from_iter(self.common.iter().cloned());
        for (index, (name, dtype, shape)) in self.sharded.iter().enumerate() {
            tensors.insert(name.clone(), Tensor::of_parts(*dtype, shape.clone(), self.clone(), index));
        }
        match rank {
            0 => Ok((values, tensors)),
            _ => self
                .part(rank as usize)?
                .changes
                .clone()
                .applied_to(&values, tensors)
                .ok_or_else(|| senseless(&self.store)),
        }
    }

    /// The tensors and shards that are the reading rank's to verify. Each rank that committed has one that stands in for it.
    pub fn share(&self) -> Result<Vec<Tensor>> {
        let parts = self.near.clone().map(|rank| self.part(rank)).collect::<Result<Vec<_>>>()?;
        Ok(parts.iter().flat_map(|part| part.tensors()).cloned().collect())
    }

    /// The chunks of the ranks' parts that this process has read back whole.
    pub fn read_back(&self) -> Vec<ChunkRef> {
        let read = self.read.lock();
        self.store.blobs.read_back(read.values().flat_map(|part| part.tensors()).flat_map(chunks_of).copied())
    }

    /// The tiles of a box of a sharded tensor. It reads one part after the other, outwards, until they fill the box.
    pub(super) fn tiles(&self, tensor: usize, corner: &[usize], shape: &[usize]) -> Result<Vec<Tile>> {
        let (mut tiles, mut seen, mut left) = (Vec::new(), HashSet::new(), shape.iter().product::<usize>());
        let outwards = |distance| [Some(self.near.start + distance), self.near.start.checked_sub(distance + 1)];
        let mut ranks = (0..self.places.len()).flat_map(outwards).flatten().filter(|&rank| rank < self.places.len());
        while left > 0 {
            let part = self.part(ranks.next().ok_or_else(|| senseless(&self.store))?)?;
            // Several ranks may have committed one shard.
            let new = part.shards.get(&tensor).into_iter().flatten().filter(|shard| seen.insert(shard.to.clone()));
            for tile in new.filter_map(|shard| shard.clip(corner, shape)) {
                left = left.saturating_sub(tile.shape.iter().product());
                tiles.push(tile);
            }
        }
        Ok(tiles)
    }

    fn part(&self, rank: usize) -> Result<Arc<Part>> {
        if let Some(part) = self.read.lock().get(&rank) {
            return Ok(part.clone());
        }
        let Parts { store, owner, .. } = self;
        let record = store.blobs.read_record::<RankPart>(self.places.get(rank).ok_or_else(|| senseless(store))?);
        let RankPart { values, own, absent, shards, chunks } =
            record.map_err(|error| error.within(|| format!("the manifest of {owner}")))?.owned();
        if !store.db.is_writer() {
            store.blobs.offer(chunks.clone());
        }
        let (mut chunks, mut tiles) = (Chunks::from(chunks), HashMap::<_, Vec<_>>::new());
        let own = named(store, owner, own, &mut chunks)?;
        for (index, corner, shape) in shards {
            let (corner, shape, whole) = (narrow(&corner), narrow(&shape), self.sharded.get(index as usize));
            let fits = |(.., whole): &&(_, _, Vec<usize>)| super::tiles::is_within(&corner, &shape, whole);
            let (name, dtype, _) = whole.filter(fits).ok_or_else(|| senseless(store))?;
            let blob = Blob { len: dtype.bytes_for(&shape).unwrap_or(0), chunks: Vec::new() };
            let (record, label) =
                (tensor_record(*dtype, &shape, blob), format!("rank {rank}'s shard of {name} of {owner}"));
            let shard = Tensor::from_record(store, &record, chunks.of(&record), label)?;
            tiles.entry(index as usize).or_default().push(Tile::whole(shard, corner));
        }
        let part = Arc::new(Part { changes: RankChanges { values, own, absent }, shards: tiles });
        Ok(self.read.lock().entry(rank).or_insert(part).clone())
    }
}

impl Part {
    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let own = self.changes.own.iter().map(|(_, tensor)| tensor);
        own.chain(self.shards.values().flatten().map(|tile| &tile.tensor))
    }
}

fn named(
    store: &Arc<Store>,
    owner: &str,
    records: Vec<(String, records::Tensor)>,
    chunks: &mut Chunks,
) -> Result<Vec<(String, Tensor)>> {
    let tensors = records.into_iter().map(|(name, record)| {
        let tensor = Tensor::from_record(store, &record, chunks.of(&record), format!("tensor {name} of {owner}"))?;
        Ok((name, tensor))
    });
    tensors.collect()
}

fn senseless(store: &Store) -> Error {
    store.db.malformed("a state's parts make no sense")
}
