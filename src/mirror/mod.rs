//! Keeps a copy of a run in a bucket, so that the run survives the loss of its machine.
//!
//! [`Options::mirror`](crate::Options::mirror) gives a run a mirror, and every call that takes a run's path also takes
//! a URL: `s3://bucket/path`, `gs://bucket/path`, `az://container/path`, or `file:///path` for another disk.
//! All of them need the cargo feature `mirror`.
//!
//! A commit stays local. A thread uploads what the bucket lacks, and then publishes a numbered *head* that names it.
//! The highest head is the run, and the newest writer wins. `docs/architecture.md` says why that is safe.

mod address;
mod attach;
mod bucket;
mod bucket_folder;
#[cfg(feature = "mirror")]
mod cloud;
mod eviction;
mod hosts;
mod informed;
mod inventory;
mod keeper;
mod lease;
mod note;
mod objects;
mod round;
mod transfer;
mod uploader;
mod worker;

pub use note::MirrorStatus;
pub use transfer::Transfer;

pub(crate) use address::Address;
pub(crate) use attach::{Claim, Destination, Held, Purpose};
pub(crate) use bucket::Bucket;
pub(crate) use bucket_folder::BucketFolder;
pub(crate) use hosts::{Dispatch, Hosts};
pub(crate) use informed::{FollowerEnd, Informed};
pub(crate) use keeper::{Keeper, packs_in};
pub(crate) use note::Note;
#[cfg(test)]
pub(crate) use objects::Objects;
pub(crate) use transfer::{fork, pull, push};
pub(crate) use uploader::{Settings, Uploader};
pub(crate) use worker::{Watcher, Worker, wait_for_writer};

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::store::RunDir;
use crate::wait::Watched;
use crate::{Error, Result};

/// A failure that has lasted this long is reported.
const PATIENCE: Duration = Duration::from_secs(20);

/// The usual spelling of a run's URL, or `None` if the path is a local one.
pub fn url(path: impl AsRef<Path>) -> Result<Option<PathBuf>> {
    Ok(Address::parse(path.as_ref())?.map(|address| address.to_string().into()))
}

/// The URLs of the folders directly under a URL, sorted. Some of them may be runs.
pub fn folders(url: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    Bucket::at(Address::required(url.as_ref())?).folders()
}

/// What a reader of `path` opens: a bucket, or a folder that gets the packs which it lacks from its mirror.
pub(crate) fn locate(path: &Path) -> Result<RunDir> {
    match Address::parse(path)? {
        Some(address) => Ok(BucketFolder::following(Bucket::at(address))),
        None => Ok(attach::with_origin(RunDir::new(path)?)),
    }
}

/// Calls `work` until it succeeds, is refused, or has failed for too long. It may restart the clock that it is given.
fn persist<T>(mut work: impl FnMut(&mut Instant) -> Result<T>) -> Result<T> {
    let (mut since, mut failures) = (Instant::now(), 0);
    loop {
        match work(&mut since) {
            Err(Error::Mirror { refused: false, .. }) if since.elapsed() < PATIENCE => failures += 1,
            outcome => return outcome,
        }
        Watched::<()>::default().wait_for(pause_after(failures), |()| None::<()>)?;
    }
}

/// How long to wait after so many failures in a row.
fn pause_after(failures: u32) -> Duration {
    Duration::from_millis(125 << failures.min(5))
}
