//! A run's place, which is a folder or a URL.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use lastgood::{Status, Summary, mirror};

pub fn is_url(path: &Path) -> bool {
    !matches!(mirror::url(path), Ok(None))
}

/// The one name of a place: a URL in its usual spelling, or an absolute path that is free of links.
pub fn real(path: &Path) -> Result<PathBuf> {
    Ok(mirror::url(path)?.map_or_else(|| path.canonicalize(), Ok)?)
}

/// A folder's lock keeps a second writer out, but whoever opens a URL to write takes it from its trainer.
pub fn check_no_trainer(path: &Path) -> Result<()> {
    let is_live = is_url(path) && Summary::read(path).is_ok_and(|it| matches!(it.status, Status::Live { .. }));
    ensure!(
        !is_live,
        "a trainer is writing {}; wait until it has closed the run, or has been gone for a minute",
        path.display()
    );
    Ok(())
}
