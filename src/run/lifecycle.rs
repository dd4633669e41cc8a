//! Forks, gc, `verify`, `repair` and migration, as a run offers them.

use std::path::Path;

use super::{Run, Timeline, Which};
use crate::lifecycle::{Fork, Gc, GcPlan, Repair, Sharing, Verification};
use crate::mirror::{self, Address, Settings};
use crate::store::{RunDir, local_path};
use crate::{FORMAT_VERSION, Result, migrations};

/// What [`Run::migrate`] did, or would do. The formats are equal if there was nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Migration {
    /// The format that the run had.
    pub from: u32,
    /// The format that this build writes.
    pub to: u32,
}

impl Timeline<'_> {
    /// Creates a run at `path`, a missing or empty folder, with the history and the checkpoints up to
    /// `which`, and the data sets. Returns that step. A live run will do, and a kill leaves no half run.
    ///
    /// `path` may be a vacant URL. Within one bucket, the server copies the packs.
    pub fn fork(&self, path: impl AsRef<Path>, which: impl Into<Which>, sharing: Sharing) -> Result<u64> {
        let which = which.into();
        let choose = &|| self.choose(&self.checkpoints()?, which);
        let fork = Fork { parent: &self.core.store, attempt: self.attempt, choose, sharing: Some(sharing) };
        let (path, parent) = (path.as_ref(), self.core.store.db.dir());
        match (Address::parse(path)?, Address::parse(&parent.root)?) {
            (Some(address), _) => {
                let packs = self.core.store.db.read(|view| view.packs())?;
                // The server cannot copy what another host has not uploaded yet.
                for (remote, (id, _)) in parent.remote.iter().flat_map(|it| packs.iter().map(move |pack| (it, pack))) {
                    remote.await_upload(*id)?;
                }
                mirror::fork(&fork, address)
            }
            (None, Some(_)) => fork.create(&RunDir::new(path)?),
            (None, None) => fork.create(&RunDir::on(parent.fs.clone(), path)?),
        }
    }
}

impl Run {
    /// Forks the timeline: see [`Timeline::fork`].
    pub fn fork(&self, path: impl AsRef<Path>, which: impl Into<Which>) -> Result<u64> {
        self.timeline().fork(path, which, Sharing::Link)
    }

    /// Removes what `gc` allows from the run at `path`, and compacts it. The run must not be live.
    ///
    /// It frees the mirror too, whether `path` is the URL or the folder that was opened with it.
    ///
    /// It refuses a [`Retention::keep_best`](crate::Retention::keep_best) whose scalar has no value at any
    /// checkpoint's step.
    pub fn gc(path: impl AsRef<Path>, gc: &Gc) -> Result<GcPlan> {
        gc.retention.check()?;
        let collect = |run: &Run| gc.run(&run.core.history);
        if gc.dry_run { collect(&Run::open_readonly(path)?) } else { Run::maintain(path.as_ref(), collect) }
    }

    /// Changes a run that is not live, and its mirror. Its status stays as it is.
    pub(super) fn maintain<T>(path: &Path, change: impl FnOnce(&Run) -> Result<T>) -> Result<T> {
        let (run, claim) = Run::open_existing(path)?;
        let own_mirror = run.core.own_mirror().filter(|_| claim.is_none());
        run.core.history.stop_counting_as_training();
        let outcome = change(&run)?;
        run.flush()?;
        if let Some(claim) = claim {
            run.core.uploader(claim, Settings::default()).complete(&|_, _| ())?;
        }
        run.close()?;
        own_mirror.map(|url| Run::push(run.path(), url, |_, _| ())).transpose().map(|_| outcome)
    }

    /// Reads every byte that the run at `path` refers to, and changes nothing. A live run will do.
    ///
    /// `progress` is given the bytes read so far, and an estimate of the total.
    pub fn verify(path: impl AsRef<Path>, progress: impl Fn(u64, u64) + Sync) -> Result<Verification> {
        Verification::of(mirror::locate(path.as_ref())?, progress)
    }

    /// Rebuilds the journal and `FORMAT` of the run at `path` if they are damaged, from `db/` where
    /// that is whole, and from every entry that still is. It keeps the old journal, and every pack.
    pub fn repair(path: impl AsRef<Path>) -> Result<Repair> {
        let path = local_path(path.as_ref())?;
        Repair::of(mirror::locate(&path)?, || Run::open_existing(&path)?.0.close())
    }

    /// Brings the run at `path` to the current format, as opening it for writing does, but never creates one.
    ///
    /// After a kill, calling it again finishes the work.
    pub fn migrate(path: impl AsRef<Path>) -> Result<Migration> {
        migrate(path.as_ref(), false)
    }

    /// Says what [`Run::migrate`] would do, and changes nothing.
    pub fn plan_migration(path: impl AsRef<Path>) -> Result<Migration> {
        migrate(path.as_ref(), true)
    }
}

fn migrate(path: &Path, dry_run: bool) -> Result<Migration> {
    let from = migrations::migrate(&RunDir::new(path)?, &migrations::STEPS, dry_run)?;
    Ok(Migration { from, to: FORMAT_VERSION })
}
