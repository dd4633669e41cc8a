//! A run's life cycle: retention, gc, forks, and readers and resources over a long run.

use lastgood::{Error, Options, Result, Transport};

#[allow(dead_code, reason = "shared with the durability tests, which use all of it")]
#[path = "../durability/support.rs"]
mod runs;

#[path = "../common/channels.rs"]
mod channels;
mod fork;
mod gc;
#[cfg(feature = "mirror")]
mod hosts;
mod layers;
#[cfg(feature = "mirror")]
mod mirror;
mod process;
mod ranks;
mod reach;
mod readers;
mod replicas;
mod resources;
mod retention;
mod shortcuts;
mod sizes;
mod support;
