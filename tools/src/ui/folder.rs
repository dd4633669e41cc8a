//! The served folder, and the rule that nothing outside it is read.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use axum::http::StatusCode;

use super::failure::refusal;
use crate::location;
use crate::search::{self, Found};

pub struct Folder {
    /// A URL, or an absolute path that is free of links.
    pub root: PathBuf,
}

impl Folder {
    pub fn new(path: &Path) -> Result<Self> {
        let root = location::real(path).with_context(|| format!("cannot open {}", path.display()))?;
        ensure!(
            root.is_dir() || location::is_url(&root),
            "{} is not a folder; give a run, or a folder with runs in it",
            path.display()
        );
        Ok(Folder { root })
    }

    pub fn runs(&self) -> Result<Vec<Found>> {
        search::find(&self.root, |real| self.admits(real), drop)
    }

    /// What the page calls the run at `path`, if that is inside.
    pub fn name(&self, path: &Path) -> Option<String> {
        let real = location::real(path).ok()?;
        let name = real.strip_prefix(&self.root).ok()?.to_string_lossy();
        Some(if name.is_empty() { ".".into() } else { name.into() })
    }

    /// The real path of the run with this name.
    pub fn resolve(&self, name: &str) -> Result<PathBuf> {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(refusal(
                StatusCode::FORBIDDEN,
                "a run's name must be relative to the folder, and have no `..`",
            ));
        }
        // One answer for both, so that a link tells nothing of what exists outside.
        location::real(&self.root.join(name)).ok().filter(|real| self.admits(real)).ok_or_else(|| {
            refusal(StatusCode::NOT_FOUND, format!("there is no run {name} inside {}", self.root.display()))
        })
    }

    fn admits(&self, real: &Path) -> bool {
        let leads_out = |entry: fs::DirEntry| {
            entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && entry.path().canonicalize().is_ok_and(|end| !end.starts_with(&self.root))
        };
        let is_run = real.join("FORMAT").exists();
        real.starts_with(&self.root) && !(is_run && fs::read_dir(real).into_iter().flatten().flatten().any(leads_out))
    }
}
