//! The names in a run's folder, and durable operations on whole files and folders.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::format_file::Format;
use super::remote::Remote;
use super::seam::{Disk, File, FileSystem, Open};
use crate::error::IoContext;
use crate::format::codec::checksum;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct RunDir {
    /// Absolute, so that a later change of the working directory does not matter.
    pub root: PathBuf,
    pub fs: Arc<dyn FileSystem>,
    /// Set if the run has a mirror.
    pub remote: Option<Arc<Remote>>,
    /// Whether other ranks may read the same packs, and fill the same cache.
    pub is_shared: Arc<AtomicBool>,
    /// The id of the run that an open handle found here.
    run: Option<u64>,
}

/// The scheme of a path that is a URL, and what follows its `:/`.
pub(crate) fn split_url(path: &Path) -> Option<(&str, &str)> {
    path.to_str()?.split_once(":/").filter(|(scheme, rest)| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
            // Python's `Path` drops one of the two slashes.
            && (rest.starts_with('/') || !Path::new(&format!("{scheme}:")).exists())
    })
}

/// Makes a path absolute. A URL is refused, or it would become a local folder named like `s3:`.
pub(crate) fn local_path(path: &Path) -> Result<PathBuf> {
    match split_url(path) {
        Some(_) => Err(Error::UnsupportedUrl { path: path.to_owned() }),
        None => std::path::absolute(path).doing("resolve", path),
    }
}

impl RunDir {
    pub const FORMAT: &str = "FORMAT";
    pub const JOURNAL: &str = "journal";
    pub const DB: &str = "db";
    pub const PACKS: &str = "packs";
    pub const INBOX: &str = "inbox";
    pub const LOCK: &str = "lock";

    pub fn new(root: &Path) -> Result<Self> {
        Self::on(Arc::new(Disk), root)
    }

    pub fn on(fs: Arc<dyn FileSystem>, root: &Path) -> Result<Self> {
        Ok(Self::named(fs, local_path(root)?))
    }

    /// A folder whose name only `fs` gives a meaning to.
    pub fn named(fs: Arc<dyn FileSystem>, root: PathBuf) -> Self {
        RunDir { root, fs, remote: None, is_shared: Arc::default(), run: None }
    }

    pub fn with_remote(self, remote: Option<Arc<Remote>>) -> Self {
        RunDir { remote, ..self }
    }

    /// The same folder, for a handle that has found this run in it.
    pub fn holding(self, run: u64) -> Self {
        RunDir { run: Some(run), ..self }
    }

    /// Fails if the handle's run is no longer here, so that a missing file is not taken for damage.
    pub fn check_present(&self) -> Result<()> {
        let Some(run) = self.run else { return Ok(()) };
        let unasked = RunDir { run: None, ..self.clone() };
        let named = match Format::read(&unasked, u32::MAX) {
            Ok(format) => format.is_some_and(|format| format.run == run),
            // A disk that fails does not say who is there.
            Err(error) => matches!(error, Error::Io { .. }),
        };
        match named || Format::of_journal(&unasked).is_some_and(|format| format.run == run) {
            true => Ok(()),
            false => Err(Error::Gone { path: self.root.clone() }),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn pack(&self, id: u64) -> PathBuf {
        self.path(Self::PACKS).join(format!("{id:016x}.pack"))
    }

    /// Where a pack's bytes lie: under its usual name, or where that links to.
    pub fn pack_target(&self, id: u64) -> PathBuf {
        let link = self.pack(id);
        self.fs.read_link(&link).map_or(link, |target| self.path(Self::PACKS).join(target))
    }

    /// A pack's name in a folder outside the run. It tells this run's files from those that a copy links to.
    pub fn outside_name(&self, id: u64) -> String {
        format!("{id:016x}-{:016x}.pack", checksum(self.root.as_os_str().as_encoded_bytes()))
    }

    /// Unlinks a pack that was never committed, and its file in another folder if it was made from here.
    pub fn discard_pack(&self, id: u64) {
        let target = self.pack_target(id);
        if target.ends_with(self.outside_name(id)) {
            let _ = self.fs.remove(&target);
        }
        let _ = self.fs.remove(&self.pack(id));
    }

    /// The packs that are in the folder, recorded or not; none if it cannot be listed.
    pub fn pack_ids(&self) -> Vec<u64> {
        self.pack_ids_in(Self::PACKS)
    }

    pub fn pack_ids_in(&self, folder: &str) -> Vec<u64> {
        let names = self.fs.list(&self.path(folder)).unwrap_or_default();
        names.iter().filter_map(|name| u64::from_str_radix(name.strip_suffix(".pack")?, 16).ok()).collect()
    }

    /// Whether a pack can only be read from the mirror.
    pub fn is_remote(&self, id: u64) -> bool {
        self.remote.is_some() && self.fs.open(&self.pack(id), Open::Read).is_err()
    }

    pub fn open(&self, path: &Path, how: Open) -> Result<Box<dyn File>> {
        let opened = self.fs.open(path, how).doing(if how == Open::Create { "create" } else { "open" }, path);
        opened.or_else(|error| self.check_present().and(Err(error)))
    }

    /// Opens a file that the run must have, so that its absence is damage.
    pub fn open_required(&self, path: &Path, how: Open) -> Result<Box<dyn File>> {
        match self.open(path, how) {
            Err(Error::NotFound { path }) => Err(match self.fs.read_link(&path) {
                Ok(target) => Error::damaged(
                    path,
                    format!("it links to {}, which is missing (is its disk mounted?)", target.display()),
                ),
                Err(_) => Error::damaged(path, "it is missing"),
            }),
            other => other,
        }
    }

    pub fn sync_dir(&self, path: &Path) -> Result<()> {
        self.fs.sync_dir(path).doing("sync", path).or_else(|error| self.check_present().and(Err(error)))
    }

    /// Creates a folder and its missing parents, durably.
    pub fn create_dirs(&self, path: &Path) -> Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        let mut created = self.fs.create_dir(path);
        if created.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            self.create_dirs(parent)?;
            created = self.fs.create_dir(path);
        }
        match created {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            other => other.doing("create", path).and_then(|()| self.sync_dir(parent)),
        }
    }

    /// Fills and syncs a file under a temporary name, then renames it to `name`.
    ///
    /// The new name is durable once the caller has synced the root.
    pub fn replace<T>(&self, name: &str, fill: impl FnOnce(&dyn File, &Path) -> Result<T>) -> Result<T> {
        let draft = self.draft(name);
        let _ = self.fs.remove(&draft);
        let file = self.open(&draft, Open::Create)?;
        let outcome = fill(&*file, &draft).and_then(|value| {
            file.sync().doing("sync", &draft)?;
            self.fs.rename(&draft, &self.path(name)).doing("rename", &draft)?;
            Ok(value)
        });
        if outcome.is_err() {
            let _ = self.fs.remove(&draft);
        }
        outcome
    }

    pub fn draft(&self, name: &str) -> PathBuf {
        self.path(&format!("{name}.new"))
    }
}
