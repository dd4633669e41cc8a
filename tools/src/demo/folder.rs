//! Finds a folder for the run, and never takes one that holds anything.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lastgood::{Error, Summary};

use crate::location;

/// Refuses a path unless it is missing or an empty folder.
pub fn check_unused(path: &Path) -> Result<()> {
    ensure!(!location::is_url(path), "give the demo a folder, and {} with --mirror", path.display());
    match fs::read_dir(path).map(|mut entries| entries.next().is_none()) {
        Ok(true) => Ok(()),
        Ok(false) => bail!("{} is not empty; give the demo a new folder, or none", path.display()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot use {} as the run's folder", path.display())),
    }
}

/// The given folder, or else the first of `runs/demo`, `runs/demo-2` and so on that this call could make.
pub fn claim(given: Option<PathBuf>) -> Result<PathBuf> {
    if let Some(path) = given {
        return check_unused(&path).map(|()| path);
    }
    fs::create_dir_all("runs").context("cannot make the folder runs; name another folder for the run")?;
    let (mut path, mut number) = (PathBuf::from("runs/demo"), 1u64);
    loop {
        match fs::create_dir(&path) {
            Ok(()) => return Ok(path),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            Err(error) => return Err(error).with_context(|| format!("cannot make {}", path.display())),
        }
        path = format!("runs/demo-{number}").into();
    }
}

/// Refuses a mirror that holds a run.
pub fn check_vacant(url: &Path) -> Result<()> {
    ensure!(
        location::is_url(url),
        "{} is not a URL; to name the run's folder, write it before --mirror",
        url.display()
    );
    match Summary::read(url) {
        Err(Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => bail!("{} holds a run; give the demo a new address", url.display()),
    }
}

/// The URL of a new folder beside the run's.
pub fn mirror_beside(run: &Path) -> Result<PathBuf> {
    let run: PathBuf = std::path::absolute(run)?.components().collect();
    let url = PathBuf::from(format!("file://{}-mirror", run.to_string_lossy().replace('%', "%25")));
    check_vacant(&url).map(|()| url)
}
