//! What a checkpoint holds, whatever the format: each rank's values and tensors, and the sharded tensors.

use std::collections::{HashMap, HashSet};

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
    pub sharded: Vec<ShardedTensor<T>>,
}

/// How a rank's state differs from rank 0's.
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
}

impl HashedState {
    pub fn new(values: Vec<Node>, tensors: &[StateTensor<'_>], blobs: Vec<Blob>) -> Self {
        let wide = |lens: &[usize]| lens.iter().map(|&len| len as u64).collect();
        let tensors = tensors.iter().zip(blobs).map(|(tensor, blob)| HashedTensor {
            name: tensor.name.clone(),
            tensor: tensor_record(tensor.dtype, &tensor.shape, blob),
            place: tensor.place.as_deref().map(|place| (wide(&place.offsets), wide(&place.whole))),
        });
        HashedState { values, tensors: tensors.collect() }
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Blob> + Clone {
        self.tensors.iter().map(|hashed| &hashed.tensor.data)
    }

    fn plain(&self) -> impl Iterator<Item = (&str, &records::Tensor)> {
        self.tensors.iter().filter(|it| it.place.is_none()).map(|it| (it.name.as_str(), &it.tensor))
    }

    fn entries(&self) -> Value {
        Value::from_nodes(self.values.clone()).unwrap_or_default()
    }
}

impl<'a> Manifest<NewTensor<'a>> {
    /// The state of a single rank that has no shards.
    pub fn of_one(values: Vec<Node>, tensors: &'a [StateTensor<'a>]) -> Self {
        let tensors = tensors.iter().map(|tensor| (tensor.name.clone(), NewTensor::Unwritten(tensor))).collect();
        Manifest { values, tensors, ranks: Vec::new(), sharded: Vec::new() }
    }

    /// The states of all ranks, of which there is at least one. What they have in common is listed once.
    pub fn of_all(states: &[HashedState]) -> Result<Self> {
        let (first, mut ranks) = (&states[0], Vec::new());
        let named = |(name, tensor): (&str, _)| (name.to_owned(), written(tensor));
        let (values, tensors) = (first.entries(), first.plain().collect::<HashMap<_, _>>());
        for state in &states[1..] {
            let own = state.plain().filter(|(name, tensor)| tensors.get(name) != Some(tensor)).map(named).collect();
            let present: HashSet<&str> = state.plain().map(|(name, _)| name).collect();
            let absent = first.plain().filter(|(name, _)| !present.contains(name)).map(|(name, _)| name.to_owned());
            let entries = state.entries();
            let entries = (0..).zip(entries.entries()).map(|(index, entry @ (key, value))| {
                match values.entries().get(index as usize) == Some(entry) {
                    true => Ok(RankValue::Same(index)),
                    false => Ok(RankValue::Own(key.to_nodes()?, value.to_nodes()?)),
                }
            });
            ranks.push(RankChanges { values: entries.collect::<Result<_>>()?, own, absent: absent.collect() });
        }
        let mut sharded = IndexMap::<&str, Vec<_>>::new();
        for hashed in states.iter().flat_map(|state| &state.tensors) {
            if let Some((corner, whole)) = &hashed.place {
                sharded.entry(&hashed.name).or_default().push((&hashed.tensor, corner, whole));
            }
        }
        if let Some((name, _)) = states.iter().flat_map(HashedState::plain).find(|(name, _)| sharded.contains_key(name))
        {
            return Err(refusal(name, "it is a shard on one rank and a whole tensor on another"));
        }
        let sharded = sharded.into_iter().map(|(name, shards)| join_shards(name, shards)).collect::<Result<_>>()?;
        Ok(Manifest { values: first.values.clone(), tensors: first.plain().map(named).collect(), ranks, sharded })
    }
}

fn join_shards<'a>(
    name: &str,
    shards: Vec<(&records::Tensor, &Vec<u64>, &Vec<u64>)>,
) -> Result<ShardedTensor<NewTensor<'a>>> {
    let (dtype, shape) = (shards[0].0.dtype.clone(), shards[0].2.clone());
    let mut distinct = IndexMap::new();
    for (tensor, corner, whole) in shards {
        if (&tensor.dtype, whole) != (&dtype, &shape) {
            return Err(refusal(name, "its shards disagree on its type or its shape"));
        }
        if tensor.data.len > 0 && *distinct.entry(corner).or_insert(tensor) != tensor {
            return Err(refusal(name, "two ranks hold different values for one of its shards"));
        }
    }
    let boxes: Vec<_> = distinct.iter().map(|(corner, tensor)| (narrow(corner), narrow(&tensor.shape))).collect();
    if !is_tiling(boxes.iter().map(|(corner, lens)| (&corner[..], &lens[..])).collect(), &narrow(&shape)) {
        return Err(refusal(name, "its shards leave a gap or overlap; every rank that holds one must commit"));
    }
    let shards = distinct.into_iter().map(|(corner, tensor)| (written(tensor), corner.clone())).collect();
    Ok(ShardedTensor { name: name.into(), dtype, shape, shards })
}

impl Manifest<Tensor> {
    /// One rank's values and tensors, with sharded tensors whole. `None` if the manifest makes no sense.
    pub fn into_state(self, rank: u32) -> Option<(Value, IndexMap<String, Tensor>)> {
        let (mut values, mut tensors) = (Value::from_nodes(self.values)?, IndexMap::from_iter(self.tensors));
        for ShardedTensor { name, dtype, shape, shards } in self.sharded {
            let tiles = shards.into_iter().map(|(shard, corner)| Tile::whole(shard, narrow(&corner))).collect();
            tensors.insert(name, Tensor::of_tiles(dtype.parse().ok()?, narrow(&shape), tiles)?);
        }
        if let Some(changes) = rank.checked_sub(1).and_then(|index| self.ranks.into_iter().nth(index as usize)) {
            let absent: HashSet<String> = changes.absent.into_iter().collect();
            tensors.retain(|name, _| !absent.contains(name));
            tensors.extend(changes.own);
            let entries = changes.values.into_iter().map(|entry| match entry {
                RankValue::Same(index) => values.entries().get(index as usize).cloned(),
                RankValue::Own(key, value) => Value::from_nodes(key).zip(Value::from_nodes(value)),
            });
            values = Value::Map(entries.collect::<Option<_>>()?);
        }
        Some((values, tensors))
    }
}

fn written<'a>(record: &records::Tensor) -> NewTensor<'a> {
    NewTensor::Written(Box::new(record.clone()))
}

fn refusal(name: &str, why: &str) -> Error {
    Error::Invalid(format!("cannot store the sharded tensor {name}: {why}"))
}

fn narrow(lens: &[u64]) -> Vec<usize> {
    lens.iter().map(|&len| len as usize).collect()
}
