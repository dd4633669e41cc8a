//! What a folder remembers of its mirror, in `mirror/`. Losing it never loses a part of the run.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::address::Address;
use super::bucket::{unwrap, wrap};
use crate::Result;
use crate::error::IoContext;
use crate::format::codec::checksum;
use crate::format::records::{Head, MirrorNote};
use crate::format::time_from_ms;
use crate::store::{Open, RunDir};

const FOLDER: &str = "mirror";
/// It holds the URL that the packs which the folder lacks are read from.
const URL: &str = "mirror/url";
/// An empty file. It is there once the folder has been rank 0's in a job whose other hosts wrote packs of their own.
const HOSTS: &str = "mirror/hosts";
const MAX_BYTES: u64 = 1 << 20;

/// How far a run's mirror has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MirrorStatus {
    /// Where it is.
    pub url: String,
    /// The step of the newest checkpoint that is durable in the bucket.
    pub checkpoint: Option<u64>,
    /// The highest step in the bucket, logged or committed.
    pub step: u64,
    /// The highest step in the trainer's folder. A reader of the bucket knows what the trainer last told it.
    pub local_step: u64,
    /// Whether the bucket has everything.
    pub complete: bool,
    /// The bytes that were still to be uploaded, when they were last counted.
    pub waiting_bytes: u64,
    /// When the bucket was last written.
    pub updated: Option<SystemTime>,
    /// Why the upload has been failing for some time.
    pub failure: Option<String>,
}

/// A folder's note on one bucket.
#[derive(Clone)]
pub(crate) struct Note {
    dir: RunDir,
    url: String,
    pub(super) record: MirrorNote,
}

impl Note {
    /// The note on the folder's own mirror, if it has one.
    pub fn of(dir: &RunDir) -> Option<Self> {
        dir.remote.as_ref().map(|remote| Self::read(dir, &remote.url))
    }

    /// One that is missing or damaged is blank.
    pub(super) fn read(dir: &RunDir, url: &str) -> Self {
        let record = contents(dir, &name(url)).and_then(|bytes| unwrap(&bytes).ok()).unwrap_or_default();
        Note { dir: dir.clone(), url: url.into(), record }
    }

    pub(super) fn blank(dir: &RunDir, url: &str) -> Self {
        Note { dir: dir.clone(), url: url.into(), record: MirrorNote::default() }
    }

    /// A disk that is full or failing must not hold up the upload, so a failure is passed over.
    pub(super) fn write(&self) {
        let _ = self.dir.check_present().and_then(|()| store(&self.dir, &name(&self.url), &wrap(&self.record)));
    }

    /// The note on a mirror that rank 0 has told of.
    pub(super) fn told(dir: &RunDir, url: &str, record: MirrorNote) -> Self {
        Note { dir: dir.clone(), url: url.into(), record }
    }

    /// What the other ranks are told.
    pub(super) fn brief(&self) -> MirrorNote {
        MirrorNote { folder: Vec::new(), images: Vec::new(), ..self.record.clone() }
    }

    pub(super) fn set_other_hosts(&self) -> Result<()> {
        if has_other_hosts(&self.dir) { Ok(()) } else { store(&self.dir, HOSTS, &[]) }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Whether this very folder was opened with the mirror, and is not a copy of one that was.
    pub fn is_of_this_folder(&self) -> bool {
        self.record.folder == real_path(&self.dir)
    }

    pub(super) fn name_this_folder(&mut self) {
        self.record.folder = real_path(&self.dir);
    }

    pub fn checkpoint(&self) -> Option<u64> {
        self.record.confirmed.and_then(|(head, _)| head.summary.checkpoint)
    }

    /// `local` is where the folder's journal ends.
    pub fn status(&self, local: &Head) -> MirrorStatus {
        let MirrorNote { confirmed, confirmed_ms, waiting_bytes, local_step, .. } = self.record;
        MirrorStatus {
            url: self.url.clone(),
            checkpoint: self.checkpoint(),
            step: confirmed.map_or(0, |(head, _)| head.summary.step),
            local_step: local_step.unwrap_or(local.summary.step),
            complete: self.record.covers(local.sequence) && waiting_bytes == 0,
            waiting_bytes,
            updated: confirmed.map(|_| time_from_ms(confirmed_ms)),
            failure: self.record.failure.clone(),
        }
    }
}

impl MirrorNote {
    /// Whether the bucket has all that the journal had up to this entry.
    pub(super) fn covers(&self, entry: u64) -> bool {
        matches!(self.confirmed, Some((confirmed, true)) if confirmed.sequence >= entry)
    }
}

pub(super) fn name(url: &str) -> String {
    format!("{FOLDER}/{:016x}", checksum(url.as_bytes()))
}

pub(super) fn has_other_hosts(dir: &RunDir) -> bool {
    contents(dir, HOSTS).is_some()
}

/// The mirror that the folder was last opened with.
pub(super) fn origin(dir: &RunDir) -> Option<Address> {
    Address::parse(Path::new(&String::from_utf8(contents(dir, URL)?).ok()?)).ok()?
}

pub(super) fn set_origin(dir: &RunDir, address: &Address) -> Result<()> {
    dir.create_dirs(&dir.path(RunDir::CACHE))?;
    if origin(dir).as_ref() == Some(address) { Ok(()) } else { store(dir, URL, address.to_string().as_bytes()) }
}

fn real_path(dir: &RunDir) -> Vec<u8> {
    dir.root.canonicalize().map(PathBuf::into_os_string).unwrap_or_default().into_encoded_bytes()
}

fn contents(dir: &RunDir, name: &str) -> Option<Vec<u8>> {
    let file = dir.fs.open(&dir.path(name), Open::Read).ok()?;
    let mut bytes = vec![0; file.len().ok()?.min(MAX_BYTES) as usize];
    file.read_at(&mut bytes, 0).ok().map(|()| bytes)
}

fn store(dir: &RunDir, name: &str, bytes: &[u8]) -> Result<()> {
    dir.create_dirs(&dir.path(FOLDER))?;
    dir.replace(name, |file, path| file.write_at(bytes, 0).doing("write", path))?;
    dir.sync_dir(&dir.path(FOLDER))
}
