//! What a checkpoint holds, whatever the format: each rank's values and tensors, and the sharded tensors.

use std::collections::HashSet;

use indexmap::IndexMap;
use rkyv::{Archive, Deserialize, Serialize};

use super::Tensor;
use super::state::StateTensor;
use super::tensor::tensor_record;
use super::tiles::{Tile, is_tiling};
use crate::format::records::{self, Blob, Node, RankValue};
use crate::{Error, Result, Value};

/// `T` stands for a tensor: bytes that are still to be written, a record, or a handle to read it by.
pub(crate) struct Manifest<T> {
    /// Rank 0's plain values, as a map.
    pub values: Vec<Node>,
    /// Rank 0's tensors, other than shards.
    pub tensors: Vec<(String, T)>,
    /// The other ranks, from 1.
    pub ranks: Vec<RankChanges<T>>,
    /// Only a manifest that is being committed has them.
    pub holdings: Holdings,
    pub sharded: Vec<ShardedTensor<T>>,
}

/// For each rank, the shards that it has committed: a place in `sharded`, and one in that tensor's `shards`.
pub(crate) type Holdings = Vec<Vec<(u32, u32)>>;

/// How a rank's state differs from rank 0's.
#[derive(Clone)]
pub(crate) struct RankChanges<T> {
    pub values: Vec<RankValue>,
    /// The tensors that rank 0 lacks or has otherwise.
    pub own: Vec<(String, T)>,
    /// The names of rank 0's tensors that it lacks.
    pub absent: Vec<String>,
}

pub(crate) struct ShardedTensor<T> {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<u64>,
    /// Each with the index of its first element.
    pub shards: Vec<(T, Vec<u64>)>,
}

/// A tensor on its way into a commit.
pub(crate) enum NewTensor<'a> {
    Unwritten(&'a StateTensor<'a>),
    /// Its chunks are in the run, or in the commit's batch.
    Written(Box<records::Tensor>),
}

/// One rank's state with its tensors hashed, as it is sent to rank 0.
#[derive(Archive, Serialize, Deserialize)]
pub(crate) struct HashedState {
    values: Vec<Node>,
    tensors: Vec<HashedTensor>,
}

#[derive(Archive, Serialize, Deserialize)]
struct HashedTensor {
    name: String,
    tensor: records::Tensor,
    /// For a shard, its corner and the shape of the whole.
    place: Option<(Vec<u64>, Vec<u64>)>,
    /// For a share of a replica, its offset. The blob is then that of the share.
    share: Option<u64>,
}

impl HashedState {
    pub fn new(values: Vec<Node>, tensors: &[StateTensor<'_>], blobs: Vec<Blob>) -> Self {
        let wide = |lens: &[usize]| lens.iter().map(|&len| len as u64).collect();
        let tensors = tensors.iter().zip(blobs).map(|(tensor, blob)| HashedTensor {
            name: tensor.name.clone(),
            tensor: tensor_record(tensor.dtype, &tensor.shape, blob),
            place: tensor.place.as_deref().map(|place| (wide(&place.offsets), wide(&place.whole))),
            share: tensor.share,
        });
        HashedState { values, tensors: tensors.collect() }
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Blob> + Clone {
        self.tensors.iter().map(|hashed| &hashed.tensor.data)
    }

    /// The tensors that are neither shards nor shares.
    fn plain(&self) -> impl Iterator<Item = (&str, &records::Tensor)> {
        let plain = self.tensors.iter().filter(|it| it.place.is_none() && it.share.is_none());
        plain.map(|it| (it.name.as_str(), &it.tensor))
    }

    fn entries(&self) -> Value {
        Value::from_nodes(self.values.clone()).unwrap_or_default()
    }
}

impl<'a> Manifest<NewTensor<'a>> {
    /// The state of a single rank that has no shards.
    pub fn of_one(values: Vec<Node>, tensors: &'a [StateTensor<'a>]) -> Self {
        let tensors = tensors.iter().map(|tensor| (tensor.name.clone(), NewTensor::Unwritten(tensor))).collect();
        Manifest { values, tensors, ranks: Vec::new(), holdings: Vec::new(), sharded: Vec::new() }
    }

    /// The states of all ranks, of which there is at least one. What they have in common is listed once.
    pub fn of_all(states: Vec<HashedState>) -> Result<Self> {
        let ranks = changes_to_first(&states)?;
        let (mut values, mut tensors, mut whole) = (None, IndexMap::new(), HashSet::new());
        let (mut sharded, mut holdings) = (IndexMap::<String, Joined>::new(), Holdings::new());
        for (rank, state) in states.into_iter().enumerate() {
            values.get_or_insert(state.values);
            let held = holdings.push_mut(Vec::new());
            for HashedTensor { name, tensor, place, share } in state.tensors {
                match (place, share, tensors.get_mut(&name)) {
                    (Some((corner, shape)), ..) => {
                        let entry = sharded.entry(name);
                        let index = entry.index();
                        let shard = entry.or_insert_with(|| Joined::of(&tensor, &shape)).add(tensor, corner, &shape);
                        let shard = shard.map_err(|why| refusal(&sharded.keys()[index], rank, why))?;
                        held.extend(shard.map(|shard| (index as u32, shard as u32)));
                    }
                    (None, ..) if rank == 0 => _ = tensors.insert(name, tensor),
                    (None, Some(offset), Some(records::Tensor { data, .. })) if data.len == offset => {
                        data.len += tensor.data.len;
                        data.chunks.extend(tensor.data.chunks);
                    }
                    (None, Some(_), _) => {
                        return Err(Error::Invalid(format!("the ranks' shares of {name} do not fit together")));
                    }
                    (None, None, _) => _ = whole.insert(name),
                }
            }
        }
        if let Some(name) = sharded.keys().find(|name| tensors.contains_key(*name) || whole.contains(*name)) {
            return Err(refusal(name, 0, "it is a shard on one rank and a whole tensor on another"));
        }
        let sharded = sharded.into_iter().map(|(name, joined)| joined.finish(name)).collect::<Result<_>>()?;
        let tensors = tensors.into_iter().map(|(name, tensor)| (name, NewTensor::Written(Box::new(tensor)))).collect();
        Ok(Manifest { values: values.unwrap_or_default(), tensors, ranks, holdings, sharded })
    }
}

/// How each state after the first differs from that.
fn changes_to_first<'a>(states: &[HashedState]) -> Result<Vec<RankChanges<NewTensor<'a>>>> {
    let (first, mut ranks) = (&states[0], Vec::new());
    let named =
        |(name, tensor): (&str, &records::Tensor)| (name.to_owned(), NewTensor::Written(Box::new(tensor.clone())));
    let (values, tensors) = (first.entries(), first.plain().collect::<IndexMap<_, _>>());
    for state in &states[1..] {
        let own = state.plain().filter(|(name, tensor)| tensors.get(name) != Some(tensor)).map(named).collect();
        let present: HashSet<&str> = state.plain().map(|(name, _)| name).collect();
        let absent = tensors.keys().filter(|name| !present.contains(*name)).map(|name| name.to_string());
        let entries = state.entries();
        let entries = (0..).zip(entries.entries()).map(|(index, entry @ (key, value))| {
            match values.entries().get(index as usize) == Some(entry) {
                true => Ok(RankValue::Same(index)),
                false => Ok(RankValue::Own(key.to_nodes()?, value.to_nodes()?)),
            }
        });
        ranks.push(RankChanges { values: entries.collect::<Result<_>>()?, own, absent: absent.collect() });
    }
    Ok(ranks)
}

/// The shards of one tensor, by their corners.
struct Joined {
    dtype: String,
    shape: Vec<u64>,
    shards: IndexMap<Vec<u64>, records::Tensor>,
}

impl Joined {
    fn of(shard: &records::Tensor, shape: &[u64]) -> Self {
        Joined { dtype: shard.dtype.clone(), shape: shape.to_vec(), shards: IndexMap::new() }
    }

    /// Returns the shard's place among them, unless it is empty.
    fn add(&mut self, shard: records::Tensor, corner: Vec<u64>, shape: &[u64]) -> Result<Option<usize>, &'static str> {
        if (&shard.dtype, shape) != (&self.dtype, &self.shape) {
            return Err("its shards disagree on its type or its shape");
        }
        match self.shards.get_full(&corner) {
            _ if shard.data.len == 0 => Ok(None),
            Some((index, _, known)) if *known == shard => Ok(Some(index)),
            Some(_) => Err("two ranks hold different values for one of its shards"),
            None => Ok(Some(self.shards.insert_full(corner, shard).0)),
        }
    }

    fn finish<'a>(self, name: String) -> Result<ShardedTensor<NewTensor<'a>>> {
        let Joined { dtype, shape, shards } = self;
        let boxes: Vec<_> = shards.iter().map(|(corner, tensor)| (narrow(corner), narrow(&tensor.shape))).collect();
        if !is_tiling(boxes.iter().map(|(corner, lens)| (&corner[..], &lens[..])).collect(), &narrow(&shape)) {
            return Err(refusal(&name, 0, "its shards leave a gap or overlap; every rank that holds one must commit"));
        }
        let shards =
            shards.into_iter().map(|(corner, tensor)| (NewTensor::Written(Box::new(tensor)), corner)).collect();
        Ok(ShardedTensor { name, dtype, shape, shards })
    }
}

impl Manifest<Tensor> {
    /// One rank's values and tensors, with sharded tensors whole. `None` if the manifest makes no sense.
    pub fn into_state(self, rank: u32) -> Option<(Value, IndexMap<String, Tensor>)> {
        let (values, mut tensors) = (Value::from_nodes(self.values)?, IndexMap::from_iter(self.tensors));
        for ShardedTensor { name, dtype, shape, shards } in self.sharded {
            let tiles = shards.into_iter().map(|(shard, corner)| Tile::whole(shard, narrow(&corner))).collect();
            tensors.insert(name, Tensor::of_tiles(dtype.parse().ok()?, narrow(&shape), tiles)?);
        }
        match rank.checked_sub(1).and_then(|index| self.ranks.into_iter().nth(index as usize)) {
            Some(changes) => changes.applied_to(&values, tensors),
            None => Some((values, tensors)),
        }
    }
}

impl RankChanges<Tensor> {
    /// The rank's values and tensors, given rank 0's.
    pub fn applied_to(
        self,
        values: &Value,
        mut tensors: IndexMap<String, Tensor>,
    ) -> Option<(Value, IndexMap<String, Tensor>)> {
        let absent: HashSet<String> = self.absent.into_iter().collect();
        tensors.retain(|name, _| !absent.contains(name));
        tensors.extend(self.own);
        let entries = self.values.into_iter().map(|entry| match entry {
            RankValue::Same(index) => values.entries().get(index as usize).cloned(),
            RankValue::Own(key, value) => Value::from_nodes(key).zip(Value::from_nodes(value)),
        });
        Some((Value::Map(entries.collect::<Option<_>>()?), tensors))
    }
}

/// A `rank` other than 0 is the one at which the fault has shown.
fn refusal(name: &str, rank: usize, why: &str) -> Error {
    let at = if rank > 0 { format!(", on rank {rank}") } else { String::new() };
    Error::Invalid(format!("cannot store the sharded tensor {name}{at}: {why}"))
}

pub(super) fn narrow(lens: &[u64]) -> Vec<usize> {
    lens.iter().map(|&len| len as usize).collect()
}
