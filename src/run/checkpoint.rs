//! A committed state, read back.

use indexmap::IndexMap;

use super::Core;
use crate::catalog::{CheckpointInfo, CheckpointKey};
use crate::checkpoint::flat::TensorPath;
use crate::checkpoint::{Image, flat};
use crate::format::records;
use crate::session::{Space, to_space};
use crate::{Error, Result, Tensor, Value};

/// Chooses a checkpoint of a timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Which {
    /// The one with the highest step.
    Newest,
    /// The one of this step.
    Step(u64),
    /// The last good one: see [`Timeline::last_good`](crate::Timeline::last_good).
    Good,
    /// The best by [`Retention::keep_best`](crate::Retention::keep_best): this handle's rule, or else the last writer's.
    Best,
}

impl From<u64> for Which {
    fn from(step: u64) -> Self {
        Which::Step(step)
    }
}

/// A committed state. Its tensors stay on disk until they are read.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    info: CheckpointInfo,
    base: Space,
    rank: u32,
    values: Value,
    tensors: IndexMap<String, Tensor>,
    pub(super) record: records::Checkpoint,
}

impl Checkpoint {
    /// A rank that had no part in it gets rank 0's state.
    pub(super) fn read(core: &Core, key: CheckpointKey, rank: u32) -> Result<Self> {
        let (store, owner) = (&core.store, format!("step {}", key.1));
        let record = store.db.read(|view| view.checkpoint(key))?;
        let record = record.ok_or_else(|| Error::Removed { path: store.db.root().to_owned() })?;
        let (info, record) = (CheckpointInfo::new(key, &record), record.owned());
        let base = record.sessions.first().and_then(|base| base.snapshot);
        let base = base.ok_or_else(|| store.db.malformed("a checkpoint has no base space"))?;
        let image = Image::read(store, base, Some(&record.skeleton));
        let image = image.map_err(|error| error.within(|| format!("the manifest of {owner}")))?;
        let skeleton = image.skeleton(store, &record.skeleton);
        let skeleton = skeleton.map_err(|error| error.within(|| format!("the values of {owner}")))?;
        let base = to_space(store, image, &owner)?;
        let rank = if rank < info.world_size { rank } else { 0 };
        let view = flat::decode(skeleton, base.state()).and_then(|manifest| manifest.into_state(rank));
        let (values, tensors) = view.ok_or_else(|| store.db.malformed("a state's values make no sense"))?;
        Ok(Checkpoint { info, base, rank, values, tensors, record })
    }

    /// The rank whose state this is. Sharded tensors are whole on every rank.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// Its step.
    pub fn step(&self) -> u64 {
        self.info.step
    }

    /// Its step, attempt, time and size.
    pub fn info(&self) -> CheckpointInfo {
        self.info
    }

    /// The state's tensor of this name, or else the variable that was put in the base space under it.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        // The base also holds the states of the other ranks, which are not this one's to give.
        let other = || self.base.variable(name).filter(|variable| !variable.of_state)?.tensor.as_ref();
        let found = self.tensors.get(name).or_else(other);
        found.ok_or_else(|| Error::unknown("tensor", name, self.tensors.keys()))
    }

    /// The state's tensors, in the order in which their names first appeared.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// Every name that the state has for its tensors. A tied one has several.
    pub(crate) fn tensor_paths(&self) -> Vec<TensorPath<'_>> {
        flat::tensor_paths(&self.values, &self.tensors)
    }

    /// The state's plain value under this key.
    pub fn value(&self, key: &str) -> Result<&Value> {
        self.values.get(key).ok_or_else(|| Error::unknown("value", key, self.values().iter().map(|(key, _)| key)))
    }

    /// The state's plain values with their keys, in order.
    pub fn values(&self) -> &[(Value, Value)] {
        self.values.entries()
    }

    /// The whole base space as it was committed, with its stash.
    pub fn base(&self) -> &Space {
        &self.base
    }
}
