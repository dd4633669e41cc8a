//! The mirror, as a run offers it.

use std::path::Path;
use std::sync::Arc;

use super::{Core, Run};
use crate::debugger::Recordings;
use crate::mirror::{self, Claim, MirrorStatus, Note, Settings, Transfer, Uploader, Watcher};
use crate::{Error, Result};

impl Run {
    /// The step of the newest checkpoint that is durable in the mirror. `None` if there is none, or no mirror.
    pub fn mirrored_step(&self) -> Result<Option<u64>> {
        self.core.store.db.check_process()?;
        Ok(self.core.note().and_then(|note| note.checkpoint()))
    }

    /// How far the mirror has come, if the run has one. A reader of the folder or of the bucket can ask too.
    pub fn mirror(&self) -> Result<Option<MirrorStatus>> {
        let head = self.core.store.db.head()?;
        Ok(self.core.note().map(|note| note.status(&head)))
    }

    /// As [`Run::flush`], and then waits until the mirror has everything, a commit under way included.
    ///
    /// It fails if the bucket refuses, or cannot be reached for 20 seconds. The upload is then still tried again.
    pub fn flush_mirror(&self) -> Result<()> {
        let core = &**self.core;
        let none = || Error::Invalid(format!("{} was not opened for writing with a mirror", self.path().display()));
        drop(core.store.commits.lock()?);
        core.take_failure()?;
        self.flush()?;
        match (core.watcher(), &core.peers().informed) {
            (Some(watcher), _) => watcher.wait(&core.store.db),
            (_, Some(informed)) => informed.wait(),
            _ if core.store.db.is_writer() => Err(none()),
            _ => mirror::wait_for_writer(&core.store, || core.note().ok_or_else(none)),
        }
    }

    /// The bytes that this handle has moved to and from the mirror, and those that it is still to move.
    ///
    /// It never waits, so another thread can show the progress of a resume, a flush or a close.
    pub fn transferred(&self) -> (u64, u64) {
        let down = self.core.store.db.dir().remote.as_ref().map_or((0, 0), |remote| remote.progress());
        let up = self.core.watcher().map_or((0, 0), Watcher::progress);
        (down.0 + up.0, down.1 + up.1)
    }

    /// Uploads what `url` lacks of the run in the folder `path`, which may be live. A kill leaves the old copy whole.
    ///
    /// It refuses an address that has another run, history that the folder lacks, or a live trainer.
    /// `progress` is given the bytes copied so far, and the total.
    pub fn push(path: impl AsRef<Path>, url: impl AsRef<Path>, progress: impl Fn(u64, u64) + Sync) -> Result<Transfer> {
        mirror::push(path.as_ref(), url.as_ref(), &progress)
    }

    /// Downloads what the folder `path` lacks of the run at `url`, so that the folder holds all of it.
    ///
    /// It only reads the bucket. It refuses a folder that has another run, or history that has diverged.
    pub fn pull(url: impl AsRef<Path>, path: impl AsRef<Path>, progress: impl Fn(u64, u64) + Sync) -> Result<Transfer> {
        mirror::pull(url.as_ref(), path.as_ref(), &progress)
    }
}

impl Core {
    pub(super) fn uploader(&self, claim: Claim, settings: Settings) -> Uploader {
        let (health, recordings) = (self.health.clone(), Recordings::new(Arc::clone(&self.history), None));
        let settings = Settings {
            stop: self.trainer.stop_flag(),
            first_bad_step: Box::new(move || health.first_bad_step(&recordings).ok()?),
            warnings: self.warnings.clone(),
            ..settings
        };
        Uploader::new(self.store.clone(), claim, settings)
    }

    /// The URL of the mirror that this very folder was opened with.
    pub(super) fn own_mirror(&self) -> Option<String> {
        self.note().filter(Note::is_of_this_folder).map(|note| note.url().into())
    }

    fn note(&self) -> Option<Note> {
        let (dir, informed) = (self.store.db.dir(), self.peers.get().and_then(|peers| peers.informed.as_ref()));
        self.watcher().map(Watcher::note).or_else(|| informed.map(|it| it.note(dir))).or_else(|| Note::of(dir))
    }
}
