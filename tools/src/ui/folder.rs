//! The served folder, and the rule that nothing outside it is read.

use std::cell::RefCell;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use axum::http::StatusCode;
use lastgood::{Error, Summary};

use super::failure::refusal;
use crate::location;
use crate::search::{self, Found};

pub struct Folder {
    /// A URL, or an absolute path that is free of links.
    pub root: PathBuf,
    /// Whether it was itself a run at the last look.
    is_run: AtomicBool,
}

impl Folder {
    pub fn new(path: &Path) -> Result<Self> {
        let root = location::real(path).with_context(|| format!("cannot open {}", path.display()))?;
        ensure!(
            root.is_dir() || location::is_url(&root),
            "{} is not a folder; give a run, or a folder with runs in it",
            path.display()
        );
        let is_run = !matches!(Summary::read(&root), Err(Error::NotARun { .. } | Error::NotFound { .. }));
        Ok(Folder { root, is_run: is_run.into() })
    }

    /// The runs, and what is left out and why.
    pub fn runs(&self) -> Result<(Vec<Found>, Vec<String>)> {
        let left_out = RefCell::new(Vec::new());
        let found = search::find(&self.root, |it| self.admits(it), |it| left_out.borrow_mut().push(format!("{it:#}")))?;
        self.is_run.store(found.iter().any(|(path, _)| *path == self.root), Relaxed);
        Ok((found, left_out.into_inner()))
    }

    /// What the folder is called if it is itself a run. "." is understood too.
    fn own_name(&self) -> String {
        self.root.file_name().map_or(".".into(), |name| name.to_string_lossy().into())
    }

    /// What the page calls the run at `path`, if that is inside.
    pub fn name(&self, path: &Path) -> Option<String> {
        let real = location::real(path).ok()?;
        let name = real.strip_prefix(&self.root).ok()?.to_string_lossy();
        Some(if name.is_empty() { self.own_name() } else { name.into() })
    }

    /// The real path of the run with this name.
    pub fn resolve(&self, name: &str) -> Result<PathBuf> {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(refusal(
                StatusCode::FORBIDDEN,
                "a run's name must be relative to the folder, and have no `..`",
            ));
        }
        let name = if self.is_run.load(Relaxed) && name == self.own_name() { "." } else { name };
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
