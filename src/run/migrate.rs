//! Brings a run to the current format, on request.

use std::path::Path;

use super::Run;
use crate::storage::RunDir;
use crate::{FORMAT_VERSION, Result, migrations};

/// What [`Run::migrate`] did, or would do. The formats are equal if there was nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Migration {
    /// The format that the run had.
    pub from: u32,
    /// The format that this build writes.
    pub to: u32,
}

impl Run {
    /// Brings the run at `path` to the current format, as opening it for writing does, but never creates one.
    ///
    /// After a kill, calling it again finishes the work. A dry run changes nothing.
    pub fn migrate(path: impl AsRef<Path>, dry_run: bool) -> Result<Migration> {
        let from = migrations::migrate(&RunDir::new(path.as_ref())?, &migrations::STEPS, dry_run)?;
        Ok(Migration { from, to: FORMAT_VERSION })
    }
}
