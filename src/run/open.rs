//! Opens a run, to write or to read.

use std::mem::ManuallyDrop;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Core, Run};
use crate::debugger::{Health, Trainer};
use crate::history::{Flusher, History};
use crate::lifecycle::{Pruner, Retention};
use crate::memory::Counters;
use crate::ranks::{FileRelay, Group, Ranks, Transport};
use crate::session::Sessions;
use crate::store::{Batch, BlobOptions, RunDir, Store};
use crate::warning::Warnings;
use crate::{Result, Value, Warning, migrations};

/// Settings for a writer. They apply to the handle that is given them.
#[derive(Clone, Debug)]
pub struct Options {
    config: Option<Value>,
    pub(super) blob_options: BlobOptions,
    pub(super) retention: Retention,
    ranks: Option<Ranks>,
}

impl Default for Options {
    fn default() -> Self {
        Options { config: None, blob_options: BlobOptions::default(), retention: Retention::default(), ranks: None }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The job's settings, usually a map. They are stored with the attempt, and a change draws a warning.
        config(config: Value) => config = Some(config);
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
        /// [`Run::stop_requested`], and several hosts need a shared file system.
        ranks(transport: Arc<dyn Transport>, timeout: Duration) => ranks = Some(Ranks { transport, timeout });
    }

    /// Opens the run for writing. A missing or empty folder becomes a new run.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Run> {
        self.open_on(RunDir::new(path.as_ref())?)
    }

    pub(super) fn open_on(&self, dir: RunDir) -> Result<Run> {
        let group = Group::new(self.ranks.clone());
        if group.size() > 1 { self.open_together(dir, group) } else { self.open_in(dir) }
    }

    /// Opens the run for a trainer. Until that closes it, the run counts as crashed.
    pub(crate) fn open_in(&self, dir: RunDir) -> Result<Run> {
        let mut mark = Batch::default();
        mark.summarise(|summary| summary.unfinished = true);
        self.open_with(dir, mark)
    }

    fn open_with(&self, dir: RunDir, mark: Batch) -> Result<Run> {
        let config = self.config.as_ref().unwrap_or(&Value::None);
        self.retention.check()?;
        let nodes = config.to_nodes()?;
        let run = Run::assemble(migrations::open_writer(&dir, self.blob_options)?, self.retention.clone())?;
        FileRelay::clear(&dir);
        let Core { history, warnings, .. } = &**run.core;

        let previous = run.attempts()?.pop().map(|attempt| attempt.config);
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
        run.start_flusher()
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
    /// Nothing is written in the run's folder.
    pub fn open_readonly(path: impl AsRef<Path>) -> Result<Run> {
        Run::assemble(migrations::open_reader(RunDir::new(path.as_ref())?)?, Retention::default())
    }

    /// Opens a run for upkeep, which never creates one and leaves its status as it is.
    pub(super) fn open_existing(path: &Path) -> Result<Run> {
        let dir = RunDir::new(path)?;
        migrations::run_id(&dir)?;
        Options::new().open_with(dir, Batch::default())
    }

    pub(super) fn start_flusher(self) -> Result<Run> {
        *self.core.flusher.lock() = Some(Flusher::start(&self.core.history)?);
        Ok(self)
    }

    pub(super) fn assemble(store: Arc<Store>, retention: Retention) -> Result<Run> {
        let warnings = Warnings::default();
        // A reader's buffers are in another process than the one that the stored limits are for.
        let counters = if store.db.is_writer() { Counters::load(&store)? } else { Counters::default() };
        let history = History::open(store.clone(), warnings.clone())?;
        store.db.opening_warning()?.into_iter().for_each(|warning| warnings.push(warning));
        let core = Core {
            opened_crashed: store.db.summary()?.unfinished,
            sessions: Sessions::open(store.clone(), counters.clone())?,
            trainer: Trainer::new(history.clone(), counters.clone(), warnings.clone())?,
            health: Health::default(),
            history,
            store,
            counters,
            warnings,
            pruner: Pruner::new(retention),
            flusher: Mutex::default(),
            staging: Mutex::default(),
            failure: Mutex::default(),
            group: OnceLock::new(),
        };
        Ok(Run { core: ManuallyDrop::new(Arc::new(core)) })
    }
}
