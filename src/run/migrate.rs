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
    /// After a kill, calling it again finishes the work.
    pub fn migrate(path: impl AsRef<Path>) -> Result<Migration> {
        migrate(path.as_ref(), false)
    }

    /// Says what [`Run::migrate`] would do, and changes nothing.
    pub fn plan_migration(path: impl AsRef<Path>) -> Result<Migration> {
        migrate(path.as_ref(), true)
    }
}

fn migrate(path: &Path, dry_run: bool) -> Result<Migration> {
    let from = migrations::migrate(&RunDir::new(path)?, &migrations::STEPS, dry_run)?;
    Ok(Migration { from, to: FORMAT_VERSION })
}
