//! The rows of the `topology` tree.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::discover::host_name;
use super::{Affinity, Level, Topology};
use crate::Result;
use crate::storage::codec::stored_twin;
use crate::storage::records::{self, Placement};
use crate::storage::tables::TOPOLOGY;
use crate::storage::{Batch, Store};

// The first part of a key.
const UNIVERSE: u8 = 0;
const AFFINITIES: u8 = 1;
const IMPORTER: u8 = 2;

stored_twin!(Level: Core, Socket, Computer, Rack, Cluster);

/// The order of the stored thresholds.
const LEVELS: [Level; 5] = [Level::Core, Level::Socket, Level::Computer, Level::Rack, Level::Cluster];

/// Records that this computer wrote a data set.
pub(crate) fn note_import(batch: &mut Batch, dataset: &str) {
    batch.put(TOPOLOGY, &(IMPORTER, dataset.into(), 0), &Placement::Importer(host_name()));
}

/// The computer that wrote a data set.
pub(crate) fn importer(store: &Store, dataset: &str) -> Result<Option<String>> {
    let row = store.read(|view| view.get(TOPOLOGY, &(IMPORTER, dataset.into(), 0)))?;
    Ok(if let Some(Placement::Importer(host)) = row.map(|row| row.owned()) { Some(host) } else { None })
}

impl Topology {
    /// The stored topology; an empty one if there is none.
    pub(crate) fn load(store: &Store) -> Result<Self> {
        let mut topology = Topology::default();
        let malformed = || store.malformed("the topology is not valid");
        for ((_, dataset, shard), row) in store.read(|view| view.all(TOPOLOGY))? {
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
        let (_turn, mut batch) = (store.turn()?, Batch::default());
        for ((kind, dataset, shard), _) in store.read(|view| view.all(TOPOLOGY))? {
            if kind == AFFINITIES && !self.affinities.contains_key(&(dataset.clone(), shard)) {
                batch.remove(TOPOLOGY, &(kind, dataset, shard));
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
        batch.put(TOPOLOGY, &(UNIVERSE, String::new(), 0), &universe);
        for ((dataset, shard), list) in &self.affinities {
            let list = list.iter().map(|it| records::Affinity {
                hard: it.hard,
                weight: it.weight,
                on: it.resources.iter().cloned().collect(),
            });
            batch.put(TOPOLOGY, &(AFFINITIES, dataset.clone(), *shard), &Placement::Affinities(list.collect()));
        }
        store.write(batch)
    }
}
