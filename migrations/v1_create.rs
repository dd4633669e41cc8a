//! Format 1: the folders, and an empty journal.

use crate::Result;
use crate::store::{RunDir, journal};

pub(super) fn apply(dir: &RunDir, run: u64) -> Result<()> {
    // Someone else may have made the folder itself, and not durably.
    if let Some(parent) = dir.root.parent() {
        // A parent that can be entered but not read cannot be synced, which need not stop a run.
        let _ = dir.sync_dir(parent);
    }
    for name in [RunDir::PACKS, RunDir::INBOX] {
        dir.create_dirs(&dir.path(name))?;
    }
    journal::write_generation(dir, run, 0, |_| Ok(()))?;
    dir.sync_dir(&dir.root)
}
