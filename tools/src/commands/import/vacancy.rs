//! Removes a run that a failed command created.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

/// What was at a path before a run was created there, so that the creation can be undone.
pub struct Vacancy {
    root: PathBuf,
    /// The folders that did not exist, innermost first.
    missing: Vec<PathBuf>,
    present: Vec<PathBuf>,
}

impl Vacancy {
    /// Records what is at `path`. Returns `None` if it is a run already.
    pub fn note(path: &Path) -> Result<Option<Self>> {
        let root = std::path::absolute(path).with_context(|| format!("cannot resolve {path:?}"))?;
        let missing: Vec<PathBuf> =
            root.ancestors().take_while(|folder| folder.symlink_metadata().is_err()).map(Path::to_owned).collect();
        // Such a path seems not to exist, but may lead to an existing run once the folder is created.
        if missing.iter().any(|folder| folder.components().next_back() == Some(Component::ParentDir)) {
            bail!("{} has `..` after a folder that does not exist; check the path", path.display());
        }
        let is_run = root.join("FORMAT").symlink_metadata().is_ok();
        Ok((!is_run).then(|| Vacancy { present: entries(&root), root, missing }))
    }

    /// Removes what the run put in the folder, and the folders that were created for it.
    pub fn restore(self) -> Result<()> {
        for path in entries(&self.root).iter().filter(|path| !self.present.contains(path)) {
            let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            removed.with_context(|| format!("cannot remove {}", path.display()))?;
        }
        for folder in &self.missing {
            // This fails, as it should, for a parent folder that another job has begun to use.
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
