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

#[cfg(not(all(unix, target_endian = "little", target_pointer_width = "64")))]
compile_error!("lastgood needs a 64-bit, little-endian Unix");

// The layers. Each uses only those before it.
mod storage;

#[path = "../migrations/mod.rs"]
mod migrations;

pub mod tensor;

pub mod memory;
pub mod placement;

pub mod session;

pub mod pages;

pub mod debugger;

mod run;

pub mod exchange;

// What every layer reports with.
mod error;
mod warning;

#[cfg(test)]
mod fuzz;

pub use error::{Error, ErrorKind, Result};
pub use migrations::FORMAT_VERSION;
pub use run::*;
pub use session::{State, Tensor};
pub use storage::value::Value;
pub use storage::wait::interruptible;
pub use tensor::{DType, TensorView};
pub use warning::Warning;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
