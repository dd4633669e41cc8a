//! What a run knows of where its ranks run and its shards lie.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Affinity, Level, Thresholds, Universe};
use crate::{Error, Result};

/// A universe, the places of ranks and folders in it, and the affinities of shards.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    pub(super) universe: Universe,
    pub(super) thresholds: Thresholds,
    /// The resource of each rank. If empty, the ranks are spread over the computers.
    pub(super) ranks: Vec<String>,
    /// Folders, with the resources that hold them.
    pub(super) folders: Vec<(PathBuf, Vec<String>)>,
    /// What holds the run's own folder. It is worked out once, since hosts may mount the run at different paths.
    pub(super) run_on: Vec<String>,
    /// By data set and shard.
    pub(super) affinities: BTreeMap<(String, u32), Vec<Affinity>>,
}

impl Topology {
    pub(crate) fn discover() -> Result<Self> {
        Ok(Topology { universe: Universe::discover()?, ..Topology::default() })
    }

    /// Its resources.
    pub fn universe(&self) -> &Universe {
        &self.universe
    }

    /// The number of ranks that it places or, if it places none, of its computers; at least 1.
    pub fn world_size(&self) -> u32 {
        let count =
            if self.ranks.is_empty() { self.universe.at(Level::Computer).count().max(1) } else { self.ranks.len() };
        count as u32
    }

    /// The resource of each rank. Unlisted ranks fill the computers in equal blocks, as launchers number them.
    pub(super) fn ranks(&self, world_size: usize) -> Result<Vec<String>> {
        let computers: Vec<_> = self.universe.at(Level::Computer).collect();
        if self.ranks.is_empty() && !computers.is_empty() {
            let block = |rank: usize| rank * computers.len().min(world_size) / world_size;
            return Ok((0..world_size).map(|rank| computers[block(rank)].name.clone()).collect());
        }
        self.ranks.get(..world_size).map(<[_]>::to_vec).ok_or_else(|| {
            let placed = self.ranks.len();
            Error::Invalid(format!("the topology places {placed} of the {world_size} ranks; list them all in `ranks`"))
        })
    }

    /// What holds the innermost listed folder around a path.
    pub(super) fn holders(&self, path: &Path) -> &[String] {
        let around = self.folders.iter().filter(|(folder, _)| path.starts_with(folder));
        around.max_by_key(|(folder, _)| folder.components().count()).map_or(&[], |(_, on)| on)
    }
}
