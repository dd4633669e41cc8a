//! Opens a run, to write or to read.

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Core, Run};
use crate::debugger::{Health, Trainer};
use crate::history::{Attempt, Flusher, History};
use crate::lifecycle::{Pruner, Retention};
use crate::memory::Counters;
use crate::mirror::{self, Claim, Destination, Held, Hosts, Purpose, Settings, Worker};
use crate::ranks::{Group, Ranks, Transport, clear_marks};
use crate::session::Sessions;
use crate::store::{Batch, BlobOptions, Store};
use crate::{Error, Result, Value, Warning, migrations};

/// Settings for a writer. They apply to the handle that is given them.
#[derive(Clone, Debug, Default)]
pub struct Options {
    config: Option<Value>,
    environment: Option<Value>,
    pub(super) blob_options: BlobOptions,
    pub(super) retention: Retention,
    ranks: Option<Ranks>,
    check_replicas: bool,
    mirror: Option<PathBuf>,
    keep_local: Option<u64>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The job's settings, usually a map. They are stored with the attempt, and a change draws a warning.
        config(config: Value) => config = Some(config);
        /// Facts about this process, such as its host and its commit, which are stored with each attempt that it begins.
        /// If a resume does not repeat, the warning names those that have changed.
        environment(environment: Value) => environment = Some(environment);
        /// The largest state, page or block of history that is a value in the trees; larger ones go to packs.
        /// The default is 4 KiB. `usize::MAX` keeps everything in the trees, except states of over 16 MiB.
        inline_limit_bytes(bytes: usize) => blob_options.inline_limit = bytes;
        /// Whether to compress tensors, without loss. Any handle reads them.
        compress(compress: bool) => blob_options.compress = compress;
        /// Which checkpoints to keep. The rest are removed after each commit.
        retention(retention: Retention) => retention = retention;
        /// Opens the run as one of several ranks, which wait up to `timeout` for each other.
        ///
        /// Opening, committing, resuming and closing are then collective: every rank calls them, in one order.
        /// Each rank keeps its own state, scalars and recordings, and what they have in common is stored once.
        /// Rank 0's settings, sessions and counters are the run's. The ranks must agree among themselves on
        /// [`Run::stop_requested`]. Several hosts need a shared file system, or else a mirror and a
        /// [`Transport::background`].
        ranks(transport: Arc<dyn Transport>, timeout: Duration) => ranks = Some(Ranks { transport, timeout });
        /// Has each commit compare every byte of the tensors that are [`State::replicated`](crate::State::replicated), and
        /// fail with the rank and the tensor if they differ. Every rank must give the same setting.
        check_replicas(check: bool) => check_replicas = check;
        /// Keeps a copy of the run at a URL, from which it goes on if the folder is lost. See [`mirror`].
        mirror(url: impl Into<PathBuf>) => mirror = Some(url.into());
        /// Leaves only so many of the newest checkpoints on the disk, once the others are in the mirror.
        keep_local(checkpoints: u64) => keep_local = Some(checkpoints);
    }

    /// Opens the run for writing. A missing or empty folder becomes a new run, or is filled from the mirror.
    ///
    /// A URL stands for a folder under `$LASTGOOD_CACHE`, by default the user's cache folder, with that mirror.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Run> {
        self.open_on(Destination::new(path.as_ref(), self.mirror.as_deref())?)
    }

    pub(super) fn open_on(&self, destination: impl Into<Destination>) -> Result<Run> {
        let (destination, mut group) = (destination.into(), Group::new(self.ranks.clone()));
        group.checks_replicas = self.check_replicas;
        if let (Some(bucket), Some(ranks)) = (&destination.bucket, &self.ranks) {
            bucket.wait_at_most(ranks.timeout);
        }
        if group.size() > 1 { self.open_together(destination, group) } else { self.open_in(destination) }
    }

    /// Opens the run for a trainer.
    pub(crate) fn open_in(&self, destination: impl Into<Destination>) -> Result<Run> {
        let (run, claim) = self.open_with(&destination.into(), Purpose::Training)?;
        claim.map_or(Ok(()), |claim| self.start_mirror(&run, claim, None)).map(|()| run)
    }

    pub(super) fn start_mirror(&self, run: &Run, claim: Claim, hosts: Option<Arc<Hosts>>) -> Result<()> {
        let uploader = run.core.uploader(claim, Settings { keep_local: self.keep_local, hosts, ..Settings::default() });
        Worker::start(uploader, &run.core.store).map(|worker| _ = run.core.mirror.set(worker))
    }

    /// Also returns the claim on the mirror, to which nothing is uploaded yet.
    pub(super) fn open_with(&self, destination: &Destination, purpose: Purpose) -> Result<(Run, Option<Claim>)> {
        self.open_held(self.hold(destination, purpose)?, &HashMap::new())
    }

    /// Checks the settings, and locks the folder.
    pub(super) fn hold<'a>(&self, destination: &'a Destination, purpose: Purpose) -> Result<Held<'a>> {
        self.retention.check()?;
        match self.keep_local {
            Some(0) => return Err(Error::Invalid("keep_local must be at least 1".into())),
            Some(_) if destination.bucket.is_none() => return Err(Error::Invalid("keep_local needs a mirror".into())),
            _ => {}
        }
        self.config.as_ref().map(Value::to_nodes).transpose()?;
        destination.hold(purpose)
    }

    /// `elsewhere` has the length of each pack that the other ranks' folders hold.
    pub(super) fn open_held(&self, held: Held<'_>, elsewhere: &HashMap<u64, u64>) -> Result<(Run, Option<Claim>)> {
        let (dir, config, mut mark) =
            (&held.destination.dir, self.config.as_ref().unwrap_or(&Value::None), Batch::default());
        // Until a trainer closes it, the run counts as crashed.
        if held.purpose == Purpose::Training {
            mark.summarise(|summary| summary.unfinished = true);
        }
        let (nodes, (lock, claim)) = (config.to_nodes()?, held.claim(elsewhere)?);
        let run = Run::assemble(migrations::open_locked(dir, lock, self.blob_options)?, self.retention.clone())?;
        clear_marks(dir);
        let Core { history, warnings, .. } = &**run.core;

        let previous = Attempt::last_config(&run.core.store)?;
        let _ = self.environment.clone().map(|it| history.environment.set(it));
        let changes = match (&previous, &self.config) {
            (Some(old), Some(new)) => old.changes_to(new),
            _ => Vec::new(),
        };
        if previous.is_none() || !changes.is_empty() {
            history.begin_attempt(None, Some(nodes), mark)?;
        } else if !run.core.opened_crashed {
            // A run on a full disk must still open. The first real write marks it too.
            let _ = run.core.store.db.write(mark);
        }
        if !changes.is_empty() && previous != Some(Value::None) {
            warnings.push(Warning::ConfigChanged { changes });
        }
        Ok((run.start_flusher()?, claim))
    }
}

impl Run {
    /// Opens the run for writing, with the default [`Options`].
    ///
    /// It shows the last durable state, and rewinds nothing: that is what [`Run::resume`] does.
    pub fn open(path: impl AsRef<Path>) -> Result<Run> {
        Options::new().open(path)
    }

    /// Opens a run to read, even while it is being written. Each call sees the last commit.
    ///
    /// Nothing is written in the run's folder. With a URL, it reads the bucket, and sees a commit there within a second.
    pub fn open_readonly(path: impl AsRef<Path>) -> Result<Run> {
        Run::assemble(migrations::open_reader(mirror::locate(path.as_ref())?)?, Retention::default())
    }

    /// Opens a run for upkeep, which never creates one and leaves its status as it is.
    pub(super) fn open_existing(path: &Path) -> Result<(Run, Option<Claim>)> {
        let destination = Destination::new(path, None)?;
        if destination.bucket.is_none() {
            migrations::run_id(&destination.dir)?;
        }
        Options::new().open_with(&destination, Purpose::Upkeep)
    }

    pub(super) fn start_flusher(self) -> Result<Run> {
        *self.core.flusher.lock() = Some(Flusher::start(&self.core.history)?);
        Ok(self)
    }

    pub(super) fn assemble(store: Arc<Store>, retention: Retention) -> Result<Run> {
        let warnings = store.db.dir().remote.as_ref().map(|remote| remote.warnings.clone()).unwrap_or_default();
        // A reader's buffers are in another process than the one that the stored limits are for.
        let counters = if store.db.is_writer() { Counters::load(&store)? } else { Counters::default() };
        let history = History::open(store.clone(), warnings.clone())?;
        store.db.opening_warning()?.into_iter().for_each(|warning| warnings.push(warning));
        let core = Core {
            opened_crashed: store.db.summary()?.unfinished,
            sessions: Sessions::open(store.clone(), counters.clone())?,
            trainer: Trainer::new(history.clone(), counters.clone(), warnings.clone())?,
            health: Arc::<Health>::default(),
            mirror: OnceLock::new(),
            history,
            store,
            counters,
            warnings,
            pruner: Pruner::new(retention),
            flusher: Mutex::default(),
            staging: Mutex::default(),
            failure: Mutex::default(),
            group: OnceLock::new(),
            peers: OnceLock::new(),
        };
        Ok(Run { core: ManuallyDrop::new(Arc::new(core)) })
    }
}
