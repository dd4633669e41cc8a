//! A crash-safe store for training runs.
//!
//! A [`Run`] keeps checkpoints, data, metrics and debugger history in one folder, under one commit.
//! Kill the job at any instant and it resumes to the same bits.
//!
//! ```
//! use lastgood::{Run, State, TensorView, Which};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("run");
//! let run = Run::open(path)?;
//! let mut weights = vec![0f32; 4];
//! let mut done = 0;
//! if let Some(checkpoint) = run.resume(Which::Newest)? {
//!     weights = checkpoint.tensor("weights")?.to_vec()?;
//!     done = checkpoint.step();
//! }
//! for step in done + 1..=10 {
//!     weights[0] += 0.5;
//!     run.log(step, [("loss", 1.0 / step as f64)])?;
//!     run.commit(step, State::new().put("weights", TensorView::vector(&weights)))?;
//! }
//! run.close()?;
//! # Ok::<(), lastgood::Error>(())
//! ```
//!
//! # Steps, attempts and timelines
//!
//! A *step* is one finished update, counted from 1. [`Run::open`] shows the last durable state, and only
//! [`Run::resume`] rewinds. That starts a new *attempt*: later steps leave the [`Timeline`], so that each
//! appears once, and stay readable through [`Run::timeline_of`].
//!
//! # Where to look
//!
//! | To | Use |
//! |---|---|
//! | set retention, compression or a config | [`Options`], [`Retention`] |
//! | save a state | [`State`], [`Run::commit`], [`Run::commit_async`] |
//! | get it back | [`Run::resume`], [`Run::load`], [`Checkpoint`] |
//! | log numbers, text and images | [`Run::log`], [`Run::log_media`], [`Media`] |
//! | read a run, even a live one | [`Run::open_readonly`], [`Run::scalars`], [`Summary::read`] |
//! | find the first bad tensor | [`Run::record`], [`Timeline::replay`], [`debugger`] |
//! | survive the loss of the machine | [`Options::mirror`], [`mirror`] |
//! | branch from the last good step | [`Run::fork`], [`Which::Good`] |
//! | compare two runs | [`Timeline::diff`] |
//! | train on several ranks | [`Options::ranks`], [`Transport`], [`State::put_shard`] |
//! | store and read sparse data sets | [`Run::create_dataset`], [`pages`], [`placement`] |
//! | give a thread a stable model | [`Run::sessions`], [`session`] |
//! | bound memory | [`Run::counters`], [`memory`] |
//! | import and export files | [`exchange`] |
//! | look after a run | [`Run::verify`], [`Run::repair`], [`Run::gc`], [`Run::migrate`] |
//!
//! # Errors and warnings
//!
//! Every call fails with one [`Error`], and [`Error::kind`] says what to do about it. Damage is an error,
//! never wrong bytes. The library prints nothing: call [`Run::take_warnings`] now and then, and show what it gives.
//!
//! # Threads and processes
//!
//! Threads can share a [`Run`]. One process writes a run, and any number read it. A handle is of no use
//! in a child made by `fork(2)`, where its calls fail with [`Error::Forked`]. The child can open handles of its own.

#[cfg(not(all(unix, target_endian = "little", target_pointer_width = "64")))]
compile_error!("lastgood needs a 64-bit, little-endian Unix");

#[macro_use]
mod setters;

// The layers. Each uses only those before it.
mod format;

mod store;

#[path = "../migrations/mod.rs"]
mod migrations;

mod catalog;

pub mod tensor;

pub mod memory;
pub mod placement;

mod checkpoint;

pub mod session;

pub mod pages;

mod history;

pub mod debugger;

mod ranks;

mod lifecycle;

pub mod mirror;

mod run;

pub mod exchange;

// What every layer reports, waits and works with.
mod error;
mod threads;
mod wait;
mod warning;

#[cfg(test)]
mod fuzz;

pub use catalog::CheckpointInfo;
pub use checkpoint::{State, Tensor};
pub use error::{Error, ErrorKind, Result};
pub use format::Value;
pub use history::{Media, MediaInfo};
pub use lifecycle::{Finding, Gc, GcPlan, Goal, Repair, Retention, Sharing, Verification};
pub use migrations::FORMAT_VERSION;
pub use ranks::Transport;
pub use run::{
    Checkpoint, Diff, Evidence, FirstDifference, Migration, Options, Origin, PendingCommit, Run, Status, Summary,
    Timeline, Which,
};
pub use tensor::{DType, TensorView};
pub use wait::interruptible;
pub use warning::Warning;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
