//! One numbered step for each format version, and the runner that every open goes through.
//!
//! A step must be safe to run again, since a kill can end it at any point. `FORMAT` is replaced
//! only after the step has finished. `docs/contributing.md` tells how to add one.

#[cfg(test)]
pub(crate) mod fixtures;
#[cfg(test)]
mod tests;
mod v1_create;
mod v2_bundles;

pub(crate) use v2_bundles::convert;

use crate::format::{codec, random_id, records};
use crate::store::{BlobOptions, Database, Format, RunDir, Store, WriterLock};
use crate::{Error, Result};
use std::sync::Arc;

/// It is given the run's folder and id.
type Step = fn(&RunDir, u64) -> Result<()>;

/// Step `n` takes a run from format `n` to format `n + 1`; format 0 is an empty folder.
pub(crate) const STEPS: [Step; FORMAT_VERSION as usize] = [v1_create::apply, v2_bundles::apply];

/// The format that this build writes.
pub const FORMAT_VERSION: u32 = records::FORMAT;

/// Locks the folder and brings it to the current format, creating a run if there is none.
pub(crate) fn open_writer(dir: &RunDir, options: BlobOptions) -> Result<Arc<Store>> {
    open_locked(dir, lock(dir)?, options)
}

/// Creates the folder if it is missing, and takes its lock.
pub(crate) fn lock(dir: &RunDir) -> Result<WriterLock> {
    // Read once before the lock is created, so that a folder that is refused stays untouched.
    read_format(dir, &STEPS)?;
    dir.create_dirs(&dir.root)?;
    WriterLock::acquire(dir)
}

/// Makes a locked folder an empty run with this id, unless it is a run already. Returns the id that it has.
pub(crate) fn create(dir: &RunDir, run: u64) -> Result<u64> {
    match read_format(dir, &STEPS)? {
        Some(format) => Ok(format.run),
        None => advance(dir, Format { version: 0, run }, &STEPS).map(|()| run),
    }
}

/// As [`open_writer`], for a folder whose lock the caller has taken.
pub(crate) fn open_locked(dir: &RunDir, lock: WriterLock, options: BlobOptions) -> Result<Arc<Store>> {
    let format = read_format(dir, &STEPS)?.unwrap_or_else(|| Format { version: 0, run: random_id() });
    // A migration writes on from where the journal ends, and the user must still hear that it was short.
    let before = (1..FORMAT_VERSION).contains(&format.version).then(|| Database::open_reader(dir.clone(), format));
    let missing_entries = before.transpose()?.map_or(0, |reader| reader.missing_entries);
    advance(dir, format, &STEPS)?;
    let mut db = Database::open_writer(dir.clone(), format.run, Some(lock), options)?;
    db.missing_entries += missing_entries;
    Ok(Store::new(db))
}

pub(crate) fn open_reader(dir: RunDir) -> Result<Arc<Store>> {
    Database::open_reader(dir.clone(), existing_format(&dir, &STEPS)?).map(Store::new)
}

/// Checks that the folder holds a run that this build can read, and returns its id.
pub(crate) fn run_id(dir: &RunDir) -> Result<u64> {
    existing_format(dir, &STEPS).map(|format| format.run)
}

/// Applies the steps that an existing run lacks, and returns the format that it had.
pub(crate) fn migrate(dir: &RunDir, steps: &[Step], dry_run: bool) -> Result<u32> {
    let from = existing_format(dir, steps)?.version;
    if !dry_run && (from as usize) < steps.len() {
        let _lock = WriterLock::acquire(dir)?;
        // Another process may have moved it on before the lock was taken.
        advance(dir, existing_format(dir, steps)?, steps)?;
    }
    Ok(from)
}

/// The caller holds the lock.
fn advance(dir: &RunDir, mut format: Format, steps: &[Step]) -> Result<()> {
    for step in &steps[format.version as usize..] {
        step(dir, format.run)?;
        format.version += 1;
        format.write(dir)?;
    }
    Ok(())
}

fn existing_format(dir: &RunDir, steps: &[Step]) -> Result<Format> {
    match read_format(dir, steps)? {
        Some(format) => Ok(format),
        None if dir.root.exists() => Err(Error::NotARun { path: dir.root.clone() }),
        None => Err(Error::NotFound { path: dir.root.clone() }),
    }
}

fn read_format(dir: &RunDir, steps: &[Step]) -> Result<Option<Format>> {
    codec::check_layout()?;
    Format::read(dir, steps.len() as u32)
}
