//! How the states of all ranks become one checkpoint, and how one rank's is found in it again.
//!
//! Rank 0's tensors are variables under their own names. Another rank's tensor is a variable `name@rank`
//! only where it differs, and a shard is a variable such as `name[0:4,8:16]`.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use rkyv::{Archive, Deserialize, Serialize};

use crate::session::{Space, StateTensor, Tile, is_tiling, tensor_record};
use crate::storage::records::{self, Blob, Node, RankState, RankValue, Sharded, Skeleton};
use crate::{Error, Result, Tensor, Value};

/// One rank's state, without the tensors' bytes.
#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Manifest {
    values: Vec<Node>,
    tensors: Vec<Listed>,
}

#[derive(Archive, Serialize, Deserialize)]
struct Listed {
    name: String,
    tensor: records::Tensor,
    /// For a shard, its corner and the shape of the whole.
    place: Option<(Vec<u64>, Vec<u64>)>,
}

impl Manifest {
    pub fn new(values: &[Node], tensors: &[StateTensor<'_>], blobs: Vec<Blob>) -> Self {
        let tensors = tensors.iter().zip(blobs).map(|(tensor, blob)| Listed {
            name: tensor.name.clone(),
            tensor: tensor_record(tensor.dtype, &tensor.shape, blob),
            place: tensor.place.as_deref().map(|place| (wide(&place.offsets), wide(&place.whole))),
        });
        Manifest { values: values.to_vec(), tensors: tensors.collect() }
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.tensors.iter().map(|listed| &listed.tensor.data)
    }

    fn plain(&self) -> impl Iterator<Item = (&str, &records::Tensor)> {
        self.tensors.iter().filter(|it| it.place.is_none()).map(|it| (it.name.as_str(), &it.tensor))
    }

    fn entries(&self) -> Value {
        Value::from_nodes(self.values.clone()).unwrap_or_default()
    }
}

#[derive(Default)]
pub(super) struct Layout {
    pub variables: IndexMap<String, records::Tensor>,
    pub skeleton: Skeleton,
}

impl Layout {
    pub fn of(manifests: &[Manifest]) -> Result<Self> {
        let Some((first, others)) = manifests.split_first() else { return Ok(Layout::default()) };
        let mut layout = Layout::default();
        layout.skeleton.values.clone_from(&first.values);
        layout.variables.extend(first.plain().map(|(name, tensor)| (name.to_owned(), tensor.clone())));
        let (values, tensors) = (first.entries(), first.plain().collect::<HashMap<_, _>>());
        for (rank, manifest) in (1..).zip(others) {
            let differing = manifest.plain().filter(|(name, tensor)| tensors.get(name) != Some(tensor));
            let own = differing.map(|(name, tensor)| (name.to_owned(), layout.add(format!("{name}@{rank}"), tensor)));
            let own = own.collect();
            let present: HashSet<&str> = manifest.plain().map(|(name, _)| name).collect();
            let absent = first.plain().filter(|(name, _)| !present.contains(name)).map(|(name, _)| name.to_owned());
            let entries = manifest.entries();
            let entries = (0..).zip(entries.entries()).map(|(index, entry @ (key, value))| {
                match values.entries().get(index as usize) == Some(entry) {
                    true => Ok(RankValue::Same(index)),
                    false => Ok(RankValue::Own(key.to_nodes()?, value.to_nodes()?)),
                }
            });
            let values = entries.collect::<Result<_>>()?;
            layout.skeleton.ranks.push(RankState { values, own, absent: absent.collect() });
        }

        let mut sharded = IndexMap::<&str, Vec<_>>::new();
        for listed in manifests.iter().flat_map(|manifest| &manifest.tensors) {
            if let Some((corner, whole)) = &listed.place {
                sharded.entry(&listed.name).or_default().push((&listed.tensor, corner, whole));
            }
        }
        if let Some((name, _)) = manifests.iter().flat_map(Manifest::plain).find(|(name, _)| sharded.contains_key(name))
        {
            return Err(refusal(name, "it is a shard on one rank and a whole tensor on another"));
        }
        sharded.into_iter().try_for_each(|(name, shards)| layout.add_sharded(name, shards))?;
        Ok(layout)
    }

    fn add_sharded(&mut self, name: &str, shards: Vec<(&records::Tensor, &Vec<u64>, &Vec<u64>)>) -> Result<()> {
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
        let shards = distinct.into_iter().map(|(corner, tensor)| {
            let ranges: Vec<_> =
                corner.iter().zip(&tensor.shape).map(|(at, len)| format!("{at}:{}", at + len)).collect();
            (self.add(format!("{name}[{}]", ranges.join(",")), tensor), corner.clone())
        });
        let shards = shards.collect();
        self.skeleton.sharded.push(Sharded { name: name.into(), dtype, shape, shards });
        Ok(())
    }

    /// Adds a variable, under a name that no tensor of the state has.
    fn add(&mut self, mut name: String, tensor: &records::Tensor) -> String {
        while self.variables.contains_key(&name) {
            name.push('~');
        }
        self.variables.insert(name.clone(), tensor.clone());
        name
    }
}

/// One rank's values and tensors, with sharded tensors whole. `None` if the skeleton makes no sense.
pub(in crate::run) fn view_of(
    skeleton: Skeleton,
    base: &Space,
    rank: u32,
) -> Option<(Value, IndexMap<String, Tensor>)> {
    let Skeleton { values, ranks, sharded } = skeleton;
    let others = ranks.iter().flat_map(|state| &state.own).map(|(_, variable)| variable.as_str());
    let hidden: HashSet<&str> =
        others.chain(sharded.iter().flat_map(|it| &it.shards).map(|(variable, _)| variable.as_str())).collect();
    let state = base.variables().rev().filter(|variable| variable.of_state);
    let state = state.filter_map(|variable| Some((variable.name.as_deref()?, variable.tensor.as_ref()?)));
    let mut tensors: IndexMap<String, Tensor> =
        state.filter(|(name, _)| !hidden.contains(name)).map(|(name, it)| (name.to_owned(), it.clone())).collect();
    for Sharded { name, dtype, shape, shards } in &sharded {
        let tiles =
            shards.iter().map(|(variable, at)| Some(Tile::whole(base.get(variable.as_str())?.clone(), narrow(at))));
        tensors
            .insert(name.clone(), Tensor::of_tiles(dtype.parse().ok()?, narrow(shape), tiles.collect::<Option<_>>()?)?);
    }

    let mut values = Value::from_nodes(values)?;
    if let Some(state) = rank.checked_sub(1).and_then(|index| ranks.get(index as usize)) {
        let absent: HashSet<&String> = state.absent.iter().collect();
        tensors.retain(|name, _| !absent.contains(name));
        for (name, variable) in &state.own {
            tensors.insert(name.clone(), base.get(variable.as_str())?.clone());
        }
        let entries = state.values.iter().map(|entry| match entry {
            RankValue::Same(index) => values.entries().get(*index as usize).cloned(),
            RankValue::Own(key, value) => Value::from_nodes(key.clone()).zip(Value::from_nodes(value.clone())),
        });
        values = Value::Map(entries.collect::<Option<_>>()?);
    }
    Some((values, tensors))
}

fn refusal(name: &str, why: &str) -> Error {
    Error::Invalid(format!("cannot store the sharded tensor {name}: {why}"))
}

fn wide(lens: &[usize]) -> Vec<u64> {
    lens.iter().map(|&len| len as u64).collect()
}

fn narrow(lens: &[u64]) -> Vec<usize> {
    lens.iter().map(|&len| len as usize).collect()
}
