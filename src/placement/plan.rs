//! Turns a topology and a data set's shards into a plan.

use std::path::PathBuf;

use super::affinity::demands;
use super::assign::{Item, assign};
use super::{Affinity, Level, Topology};
use crate::{Error, Result};

/// Which rank reads which shard of a data set.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The resource that each rank runs on.
    pub ranks: Vec<String>,
    /// Where each shard goes.
    pub shards: Vec<Placed>,
}

/// A shard's place in a [`Plan`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placed {
    /// The rank that reads it.
    pub rank: u32,
    /// Its size as stored.
    pub bytes: u64,
    /// Whether that rank runs within a resource that holds its bytes.
    pub local: bool,
    /// The resources that hold its bytes.
    pub lies_on: Vec<String>,
}

impl Plan {
    /// The shards that a rank reads, ascending.
    pub fn shards_of(&self, rank: u32) -> Vec<usize> {
        (0..self.shards.len()).filter(|&shard| self.shards[shard].rank == rank).collect()
    }

    /// The fraction of all bytes that are read where they lie, from 0 to 1.
    pub fn local_share(&self) -> f64 {
        let total: u64 = self.shards.iter().map(|shard| shard.bytes).sum();
        let local: u64 = self.shards.iter().filter(|shard| shard.local).map(|shard| shard.bytes).sum();
        if total == 0 { 1.0 } else { local as f64 / total as f64 }
    }
}

/// What the planner must know of a shard.
pub(crate) struct Shard {
    pub bytes: u64,
    /// Its file, if that is outside the run.
    pub path: Option<PathBuf>,
}

impl Topology {
    pub(crate) fn plan(
        mut self,
        dataset: &str,
        importer: Option<String>,
        shards: &[Shard],
        world_size: u32,
    ) -> Result<Plan> {
        let world_size = world_size as usize;
        check_size(dataset, shards, world_size)?;
        if self.universe.resources().is_empty() {
            self.universe.add(importer.as_deref().unwrap_or("localhost"), Level::Computer, "", None)?;
        }
        let ranks = self.ranks(world_size)?;
        let lies_on = |shard: &Shard| match shard.path.as_ref().map_or(&self.run_on[..], |it| self.holders(it)) {
            [] => importer.iter().cloned().collect(),
            holders => holders.to_vec(),
        };
        let mut items = Vec::new();
        for (number, shard) in (0..).zip(shards) {
            let mut affinities = self.affinities.get(&(dataset.into(), number)).cloned().unwrap_or_default();
            let known = lies_on(shard).into_iter().filter(|name| self.universe.find(name).is_some());
            affinities.push(Affinity::soft(shard.bytes, known));
            let scores = self.scores(&affinities, &ranks)?;
            if scores.iter().all(Option::is_none) {
                return Err(Error::Invalid(format!(
                    "shard {number} of data set {dataset} needs {}, and none of the {world_size} ranks runs there; \
                     place a rank there or relax the affinity",
                    demands(&affinities)
                )));
            }
            items.push(Item { bytes: shard.bytes, scores });
        }
        let owners = assign(&items, world_size).map_err(|rank| {
            let barred = (0..).zip(&items).filter(|(_, item)| item.scores[rank].is_none());
            let mut barred = barred.filter_map(|(shard, _)| Some((shard, self.affinities.get(&(dataset.into(), shard))?)));
            let example = barred.next().map(|(shard, list)| format!(" (shard {shard} needs {})", demands(list)));
            Error::Invalid(format!(
                "hard affinities leave no shard of data set {dataset} for rank {rank} on {}{}; relax them or use fewer ranks",
                ranks[rank],
                example.unwrap_or_default()
            ))
        })?;
        let placed = shards.iter().zip(owners).map(|(shard, rank)| {
            let lies_on = lies_on(shard);
            let local = lies_on.iter().any(|holder| self.universe.contains(holder, &ranks[rank]));
            Placed { rank: rank as u32, bytes: shard.bytes, local, lies_on }
        });
        Ok(Plan { shards: placed.collect(), ranks })
    }

    /// For each rank, the merged weight of the resources around it, or `None` if a hard affinity bars it.
    fn scores(&self, affinities: &[Affinity], ranks: &[String]) -> Result<Vec<Option<u128>>> {
        let universe = &self.universe;
        if let Some(allowed) = universe.intersect(affinities)? {
            let score = |rank: &String| allowed.iter().any(|it| universe.contains(&it.name, rank)).then_some(0);
            return Ok(ranks.iter().map(score).collect());
        }
        let merged = universe.merge(affinities, &self.thresholds)?;
        let score = |rank: &String| {
            let around = merged.iter().filter(|it| it.resources.iter().any(|name| universe.contains(name, rank)));
            Some(around.map(|it| u128::from(it.weight)).sum())
        };
        Ok(ranks.iter().map(score).collect())
    }
}

/// A rank without rows would leave the others waiting for it in their first collective call.
fn check_size(dataset: &str, shards: &[Shard], world_size: usize) -> Result<()> {
    let filled = shards.iter().filter(|shard| shard.bytes > 0).count();
    let (has, remedy) = match world_size {
        0 => return Err(Error::Invalid("the world size must be at least 1".into())),
        _ if world_size > shards.len() => (format!("only {}", shards.len()), "more shards"),
        _ if world_size > filled.max(1) => (format!("rows in only {filled}"), "smaller pages"),
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!(
        "{world_size} ranks need {world_size} shards, and data set {dataset} has {has}; import it with {remedy}"
    )))
}
