//! Memory counters: used bytes, a peak and a limit for each device and each group.
//!
//! Callers reserve and release what they allocate. The store charges its own variables, staging
//! buffers and page pools to [`Group::Host`], so a limit there bounds the store too.

mod counters;
mod process;
mod stored;
mod write_plan;

pub(crate) use counters::Charge;
pub use counters::{Counter, Counters, Group, Usage};
pub(crate) use process::resident_bytes;
