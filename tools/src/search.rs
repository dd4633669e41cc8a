//! Finds the runs under a folder.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lastgood::{Error, ErrorKind, Summary, mirror};

use crate::output::json::{self, Json, json};

pub type Found = (PathBuf, lastgood::Result<Summary>);

/// Walks the folders in name order. It does not descend into runs, or visit a folder twice, since symlinks can loop.
///
/// It enters only local folders whose real path `admit` accepts, and calls `warn` for those that it cannot list.
pub fn find(root: &Path, admit: impl Fn(&Path) -> bool, warn: impl Fn(anyhow::Error)) -> Result<Vec<Found>> {
    if let Some(url) = mirror::url(root)? {
        return find_in_bucket(url, warn);
    }
    let (mut runs, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.canonicalize().is_ok_and(|real| !admit(&real) || !seen.insert(real)) {
            continue;
        }
        match Summary::read(&path) {
            Err(error @ Error::NotFound { .. }) if path == root => return Err(error.into()),
            // The folder was removed after its parent was listed.
            Err(Error::NotFound { .. }) => {}
            Err(Error::NotARun { .. } | Error::Io { .. }) if !path.join("FORMAT").is_file() => match folders(&path) {
                Ok(folders) => pending.extend(folders.into_iter().rev()),
                Err(error) if path == root => return Err(error),
                Err(error) => warn(error),
            },
            summary => runs.push((path, summary)),
        }
    }
    Ok(runs)
}

/// Each request takes long, so many are made at once.
fn find_in_bucket(root: PathBuf, warn: impl Fn(anyhow::Error)) -> Result<Vec<Found>> {
    const AT_ONCE: usize = 32;
    let look = |url: &PathBuf| match Summary::read(url) {
        Err(Error::NotFound { .. }) => Err(mirror::folders(url)),
        summary => Ok(summary),
    };
    let (mut runs, mut pending) = (Vec::new(), vec![root.clone()]);
    while !pending.is_empty() {
        let urls = pending.split_off(pending.len().saturating_sub(AT_ONCE));
        let answers: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = urls.iter().map(|url| scope.spawn(move || look(url))).collect();
            threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        });
        for (url, answer) in urls.into_iter().zip(answers) {
            match answer {
                Ok(Err(error @ Error::Mirror { .. })) | Err(Err(error)) if url == root => return Err(error.into()),
                Ok(summary) => runs.push((url, summary)),
                Err(Ok(folders)) => pending.extend(folders),
                Err(Err(error)) => warn(error.into()),
            }
        }
    }
    runs.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(runs)
}

fn folders(parent: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(parent).with_context(|| format!("cannot list {}", parent.display()))?;
    let mut folders: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    folders.retain(|path| !is_unfinished_fork(path));
    folders.sort();
    Ok(folders)
}

fn is_unfinished_fork(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') && name.ends_with(".forking")
}

/// The status of a run whose summary cannot be read.
pub fn fault(error: &Error) -> &'static str {
    if error.kind() == ErrorKind::Damage { "damaged" } else { "unreadable" }
}

pub fn found_json((path, summary): &Found) -> Json {
    match summary {
        Ok(summary) => json::summary(path, summary),
        Err(error) => json!({ "path": path.to_string_lossy(), "status": fault(error), "error": error.to_string() }),
    }
}
