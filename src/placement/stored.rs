//! A topology to and from its records.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::discover::host_name;
use super::{Affinity, Level, Topology};
use crate::Result;
use crate::format::codec::stored_twin;
use crate::format::records::{self, Placement};
use crate::store::{Batch, Store};

stored_twin!(Level: Core, Socket, Computer, Rack, Cluster);

/// The order of the stored thresholds.
const LEVELS: [Level; 5] = [Level::Core, Level::Socket, Level::Computer, Level::Rack, Level::Cluster];

/// Records that this computer wrote a data set.
pub(crate) fn note_import(batch: &mut Batch, dataset: &str) {
    batch.put_placement(dataset, 0, &Placement::Importer(host_name()));
}

impl Topology {
    /// The stored topology; an empty one if there is none.
    pub(crate) fn load(store: &Store) -> Result<Self> {
        let mut topology = Topology::default();
        let malformed = || store.db.malformed("the topology is not valid");
        for (dataset, shard, row) in store.db.read(|view| view.placements())? {
            match row {
                Placement::Universe { resources, thresholds, ranks, folders, run_on } => {
                    for records::Resource { name, level, locality, parent } in resources {
                        let level = level.into();
                        topology.universe.add(&name, level, &locality, parent.as_deref()).map_err(|_| malformed())?;
                    }
                    let folders = folders.into_iter().map(|(path, on)| (OsString::from_vec(path).into(), on)).collect();
                    for (level, share) in LEVELS.into_iter().zip(thresholds) {
                        topology.thresholds.0[level as usize] = share;
                    }
                    topology = Topology { ranks, folders, run_on, ..topology };
                }
                Placement::Affinities(list) => {
                    let list =
                        list.into_iter().map(|it| Affinity { hard: it.hard, ..Affinity::soft(it.weight, it.on) });
                    topology.affinities.insert((dataset, shard), list.collect());
                }
                Placement::Importer(_) => {}
            }
        }
        Ok(topology)
    }

    /// Replaces the stored topology, in one transaction.
    pub(crate) fn save(&self, store: &Store) -> Result<()> {
        let (_guard, mut batch) = (store.commits.lock_as_writer()?, Batch::default());
        for (dataset, shard, row) in store.db.read(|view| view.placements())? {
            if matches!(row, Placement::Affinities(_)) && !self.affinities.contains_key(&(dataset.clone(), shard)) {
                batch.remove_affinities(dataset, shard);
            }
        }
        let resources = self.universe.resources().iter().cloned().map(|it| records::Resource {
            name: it.name,
            level: it.level.into(),
            locality: it.locality,
            parent: it.parent,
        });
        let universe = Placement::Universe {
            resources: resources.collect(),
            thresholds: LEVELS.map(|level| self.thresholds.0[level as usize]),
            ranks: self.ranks.clone(),
            folders: self.folders.iter().map(|(path, on)| (path.as_os_str().as_bytes().into(), on.clone())).collect(),
            run_on: self.run_on.clone(),
        };
        batch.put_placement("", 0, &universe);
        for ((dataset, shard), list) in &self.affinities {
            let list = list.iter().map(|it| records::Affinity {
                hard: it.hard,
                weight: it.weight,
                on: it.resources.iter().cloned().collect(),
            });
            batch.put_placement(dataset, *shard, &Placement::Affinities(list.collect()));
        }
        store.db.write(batch)
    }
}
