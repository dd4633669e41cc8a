//! A committed state, read back.

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;

use super::Core;
use crate::catalog::{CheckpointInfo, CheckpointKey};
use crate::checkpoint::flat::TensorPath;
use crate::checkpoint::{Image, Parts, flat};
use crate::format::records;
use crate::session::{Space, to_space};
use crate::store::Store;
use crate::warning::Warnings;
use crate::{Error, Result, Tensor, Value, Warning};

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
    base: Base,
    rank: u32,
    values: Value,
    tensors: IndexMap<String, Tensor>,
    pub(super) record: records::Checkpoint,
}

#[derive(Clone)]
enum Base {
    Read(Space),
    /// It lists the tensors of all ranks, so a rank other than 0 reads it only if asked to.
    Unread {
        store: Arc<Store>,
        snapshot: u64,
        warnings: Warnings,
        space: OnceLock<Result<Space>>,
    },
}

impl std::fmt::Debug for Base {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Base::Read(space) = self { space.fmt(f) } else { f.write_str("..") }
    }
}

impl Checkpoint {
    /// A rank that had no part in it gets rank 0's state.
    pub(super) fn read(core: &Core, key: CheckpointKey, rank: u32) -> Result<Self> {
        Self::read_with_parts(core, key, rank).map(|(checkpoint, _)| checkpoint)
    }

    /// Among several ranks, it also returns the checkpoint's parts, if it has any.
    pub(super) fn read_with_parts(core: &Core, key: CheckpointKey, rank: u32) -> Result<(Self, Option<Arc<Parts>>)> {
        let (store, owner, group) = (&core.store, owner_of(key.1), core.group());
        let record = store.db.read(|view| view.checkpoint(key))?;
        let record = record.ok_or_else(|| Error::Removed { path: store.db.root().to_owned() })?;
        let (info, record) = (CheckpointInfo::new(key, &record), record.owned());
        let snapshot = record.sessions.first().and_then(|base| base.snapshot);
        let snapshot = snapshot.ok_or_else(|| store.db.malformed("a checkpoint has no base space"))?;
        let rank = if rank < info.world_size { rank } else { 0 };
        let in_manifest = |error: Error| error.within(|| format!("the manifest of {owner}"));
        let parts = (group.size() > 1).then(|| Parts::open(store, snapshot, &owner, (group.rank(), group.size())));
        let parts = parts.transpose().map_err(in_manifest)?.flatten();

        let (base, (values, tensors)) = match parts.as_ref().filter(|_| group.rank() > 0) {
            Some(parts) => {
                let (store, warnings) = (store.clone(), core.warnings.clone());
                (Base::Unread { store, snapshot, warnings, space: OnceLock::new() }, parts.state(rank)?)
            }
            None => {
                let image = Image::read(store, snapshot, Some(&record.skeleton)).map_err(in_manifest)?;
                let skeleton = image.skeleton(store, &record.skeleton);
                let skeleton = skeleton.map_err(|error| error.within(|| format!("the values of {owner}")))?;
                let base = to_space(store, image, &owner)?;
                let state = flat::decode(&skeleton, base.state()).and_then(|manifest| manifest.into_state(rank));
                (Base::Read(base), state.ok_or_else(|| store.db.malformed("a state's values make no sense"))?)
            }
        };
        Ok((Checkpoint { info, base, rank, values, tensors, record }, parts))
    }

    pub(super) fn try_base(&self) -> Result<&Space> {
        match &self.base {
            Base::Read(space) => Ok(space),
            Base::Unread { store, snapshot, space, .. } => {
                let read = || to_space(store, Image::read(store, *snapshot, None)?, &owner_of(self.step()));
                space.get_or_init(read).as_ref().map_err(Error::clone)
            }
        }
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
        if let Some(tensor) = self.tensors.get(name) {
            return Ok(tensor);
        }
        // The base also holds the states of the other ranks, which are not this one's to give.
        let other = self.try_base()?.variable(name).filter(|variable| !variable.of_state);
        other
            .and_then(|variable| variable.tensor.as_ref())
            .ok_or_else(|| Error::unknown("tensor", name, self.tensors.keys()))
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
    ///
    /// A rank other than 0 reads it only now. If that fails, it is empty, and the run has a warning.
    pub fn base(&self) -> &Space {
        static EMPTY: OnceLock<Space> = OnceLock::new();
        self.try_base().unwrap_or_else(|cause| {
            if let Base::Unread { warnings, .. } = &self.base {
                warnings.push(Warning::SkippedCheckpoint { step: self.step(), cause });
            }
            EMPTY.get_or_init(Space::default)
        })
    }
}

fn owner_of(step: u64) -> String {
    format!("step {step}")
}
