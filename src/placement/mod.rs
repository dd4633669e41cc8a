//! Resources, affinities, and the planner that gives a data set's shards to ranks.
//!
//! A [`Universe`] is a forest of [`Resource`]s, from cores up to clusters. An [`Affinity`] says where
//! something must or should run. A run stores a [`Topology`], from which every rank derives the same [`Plan`].

mod affinity;
mod assign;
mod discover;
mod file;
mod plan;
mod stored;
mod topology;
mod universe;

pub use affinity::{Affinity, Thresholds};
pub use plan::{Placed, Plan};
pub use topology::Topology;
pub use universe::{Level, Resource, Universe};

pub(crate) use plan::Shard;
pub(crate) use stored::note_import;
