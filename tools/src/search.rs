//! Finds the runs under a folder.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use lastgood::{Error, Summary, mirror};

use crate::standing::Standing;

pub type Found = (PathBuf, lastgood::Result<Summary>);

/// Walks the folders in name order. It does not descend into runs, or visit a folder twice, since symlinks can loop.
///
/// It enters only local folders whose real path `admit` accepts, and calls `warn` for those that it leaves out.
pub fn find(root: &Path, admit: impl Fn(&Path) -> bool, warn: impl Fn(anyhow::Error)) -> Result<Vec<Found>> {
    if let Some(url) = mirror::url(root)? {
        return find_in_bucket(url, warn);
    }
    let (mut runs, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        if let Ok(real) = path.canonicalize() {
            if !admit(&real) {
                let name = path.strip_prefix(root).unwrap_or(&path).display();
                warn(anyhow!(
                    "{name} is left out, since a link leads from it out of the folder; serve one that holds both"
                ));
                continue;
            } else if !seen.insert(real) {
                continue;
            }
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

/// Every run under `root`, with what a list says of it.
pub fn standings(root: &Path, warn: impl Fn(anyhow::Error)) -> Result<Vec<(PathBuf, lastgood::Result<Standing>)>> {
    let read = |(path, summary): Found| {
        let standing = summary.and_then(|summary| Standing::read(&path, summary));
        (path, standing)
    };
    let mut runs = side_by_side(find(root, |_| true, warn)?, read);
    runs.retain(|(_, standing)| !matches!(standing, Err(Error::NotFound { .. })));
    Ok(runs)
}

/// Maps on many threads, since most of the time goes on waiting for a disk or a bucket.
pub fn side_by_side<T: Send, U: Send>(items: Vec<T>, work: impl Fn(T) -> U + Sync) -> Vec<U> {
    const THREADS: usize = 16;
    let (count, queue) = (items.len(), parking_lot::Mutex::new(items.into_iter().enumerate()));
    let share = || Vec::from_iter(std::iter::from_fn(|| queue.lock().next()).map(|(place, item)| (place, work(item))));
    let mut done: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count.min(THREADS)).map(|_| scope.spawn(share)).collect();
        threads.into_iter().flat_map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    done.sort_by_key(|(place, _)| *place);
    done.into_iter().map(|(_, answer)| answer).collect()
}

fn find_in_bucket(root: PathBuf, warn: impl Fn(anyhow::Error)) -> Result<Vec<Found>> {
    let look = |url: &PathBuf| match Summary::read(url) {
        Err(Error::NotFound { .. }) => Err(mirror::folders(url)),
        summary => Ok(summary),
    };
    let (mut runs, mut pending) = (Vec::new(), vec![root.clone()]);
    while !pending.is_empty() {
        let urls = std::mem::take(&mut pending);
        let answers = side_by_side(urls.iter().collect(), look);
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
