//! What the library has to say when a call succeeds all the same.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Error;
use crate::debugger::{Hit, Watchpoint};
use crate::history::Difference;

/// Something that a user should hear of. [`Run::take_warnings`](crate::Run::take_warnings) returns them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Warning {
    /// The run was opened with another config than its last attempt had.
    #[non_exhaustive]
    ConfigChanged {
        /// Each changed setting, as `name: old -> new`.
        changes: Vec<String>,
    },
    /// A resume, or the search for the last good checkpoint, passed over a damaged one.
    #[non_exhaustive]
    SkippedCheckpoint {
        /// Its step.
        step: u64,
        /// The damage.
        cause: Error,
    },
    /// The search for the step at which the run went wrong passed over damaged scalars.
    #[non_exhaustive]
    SkippedScalars {
        /// The damage.
        cause: Error,
    },
    /// A step that was repeated after a resume logged another value.
    NotRepeated(Difference),
    /// A watchpoint was hit for the first time in this process.
    #[non_exhaustive]
    Hit {
        /// The watchpoint.
        watchpoint: Watchpoint,
        /// The hit.
        hit: Hit,
    },
    /// No checkpoint's step has a value of the scalar that the best one is chosen by.
    #[non_exhaustive]
    NoBest {
        /// The scalar.
        name: String,
        /// The scalars that were logged.
        logged: Vec<String>,
    },
    /// Old checkpoints could not be removed. The commit itself succeeded.
    #[non_exhaustive]
    NotPruned {
        /// The failure.
        cause: Error,
    },
    /// What was logged could not be written in the background. It is given once, until a write succeeds again.
    #[non_exhaustive]
    NotFlushed {
        /// The failure.
        cause: Error,
    },
    /// A watchpoint's nodes have matched no recorded tensor and no scalar.
    #[non_exhaustive]
    Unmatched {
        /// The watchpoint's id.
        id: u64,
        /// The watchpoint.
        watchpoint: Watchpoint,
    },
    /// A resume from step 0 took scalars off the timeline that no crash had left, such as imported ones.
    #[non_exhaustive]
    ScalarsCutOff {
        /// Their names.
        names: Vec<String>,
        /// The attempt under which they stay readable.
        attempt: u32,
    },
    /// The journal ends before an entry that `db/` has seen, as in a copy of a run that was being written.
    #[non_exhaustive]
    JournalBehind {
        /// The run's folder.
        path: std::path::PathBuf,
        /// How many entries it lacks.
        entries: u64,
        /// The newest checkpoint that it has.
        checkpoint: Option<u64>,
    },
    /// The mirror has been failing for some time, or lacks a part of the run. It is given once, until an upload succeeds.
    #[non_exhaustive]
    NotMirrored {
        /// The failure.
        cause: Error,
    },
    /// This handle has taken the mirror over from a writer elsewhere that was alive moments ago.
    #[non_exhaustive]
    TookOver {
        /// The run's address.
        url: String,
        /// How long ago the other writer was last heard of.
        seconds: u64,
    },
    /// The folder had another history than the bucket, which has replaced it.
    #[non_exhaustive]
    SetAside {
        /// The run's address.
        url: String,
        /// The folder that now holds what was replaced, as a run of its own.
        path: std::path::PathBuf,
    },
    /// The folder's last checkpoints had parts on a host that is gone, so the bucket's history has replaced the folder's.
    #[non_exhaustive]
    LostWithHost {
        /// The folder's newest checkpoint.
        step: Option<u64>,
        /// The folder that now holds what was logged, without the tensors.
        path: std::path::PathBuf,
    },
    /// A tensor that should be the same on all ranks is not, so it is stored for each. It is given once.
    #[non_exhaustive]
    UnequalReplicas {
        /// The step of the commit.
        step: u64,
        /// A rank that stands out.
        rank: u32,
        /// The first such tensor.
        tensor: String,
    },
    /// Damaged bytes in the folder were fetched from the mirror again.
    #[non_exhaustive]
    Refetched {
        /// The damaged file.
        path: std::path::PathBuf,
    },
    /// An import left out part of a file.
    #[non_exhaustive]
    PartlyImported {
        /// The file or folder.
        path: std::path::PathBuf,
        /// What was left out, and why.
        detail: String,
    },
    /// An import replaced a data set with other data.
    #[non_exhaustive]
    DatasetReplaced {
        /// The data set.
        name: String,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Warning::ConfigChanged { changes } => {
                write!(f, "the config differs from the last attempt's: {}", changes.join(", "))
            }
            Warning::SkippedCheckpoint { step, cause } => write!(f, "skipped the checkpoint of step {step}: {cause}"),
            Warning::SkippedScalars { cause } => write!(f, "some scalars could not be checked for NaNs: {cause}"),
            Warning::NotRepeated(difference) => {
                write!(f, "the resumed run did not repeat itself: {difference}. ")?;
                if !difference.changes.is_empty() {
                    write!(f, "Since the earlier attempt, these have changed: {}. ", difference.changes.join("; "))?;
                }
                f.write_str(
                    "Is something missing from the state, such as the data loader? If the value is a timing or the \
                     like, log it as a gauge",
                )
            }
            Warning::Hit { watchpoint, hit } => write!(
                f,
                "watchpoint {} ({watchpoint}) was hit by {} at step {}; `lastgood replay RUN` shows the last good checkpoint",
                hit.watchpoint, hit.name, hit.step
            ),
            Warning::NoBest { name, logged } => write!(
                f,
                "keep_best has no checkpoint to keep: {name} was not logged at any checkpoint's step (the scalars are: {})",
                logged.join(", ")
            ),
            Warning::NotPruned { cause } => {
                write!(f, "the commit succeeded, but old checkpoints were not removed: {cause}")
            }
            Warning::NotFlushed { cause } => {
                write!(f, "what was logged is not durable yet, and a kill would lose it: {cause}")
            }
            Warning::Unmatched { id, watchpoint } => write!(
                f,
                "watchpoint {id} ({watchpoint}) has matched no recorded tensor and no scalar so far; check the names \
                 of its nodes. Gauges are never judged"
            ),
            Warning::ScalarsCutOff { names, attempt } => write!(
                f,
                "training starts from step 0, so the earlier values of {} leave the timeline, and stay readable \
                 under attempt {attempt}. To continue an imported history, first import a checkpoint at its last step",
                crate::error::abridged(names)
            ),
            Warning::JournalBehind { path, entries, checkpoint } => write!(
                f,
                "the journal of {} lacks its last {entries} {}, so the run opens {}. That is normal for a copy of a \
                 run that was being written; `lastgood fork --copy` makes a whole one. If this is no copy, the \
                 journal has lost its end, and `lastgood repair` may save more before anything writes to the run",
                path.display(),
                if *entries == 1 { "entry" } else { "entries" },
                checkpoint.map_or("with no checkpoint".into(), |step| format!("at the checkpoint of step {step}"))
            ),
            Warning::NotMirrored { cause } => write!(f, "the run is not safe from the loss of this machine: {cause}"),
            Warning::TookOver { url, seconds } => write!(
                f,
                "{url} had another writer {seconds} s ago. This one has taken over, and if the other is still running, it will fail"
            ),
            Warning::SetAside { url, path } => write!(
                f,
                "the folder and {url} had different histories, and the run goes on from the bucket's. The folder's is kept in {}, which you may delete",
                path.display()
            ),
            Warning::LostWithHost { step, path } => write!(
                f,
                "a host was lost before it had uploaded its part of the checkpoints{}, so the run goes on from what the \
                 bucket has. What was logged since then is kept in {}, which you may delete",
                step.map(|step| format!(" up to step {step}")).unwrap_or_default(),
                path.display()
            ),
            Warning::UnequalReplicas { step, rank, tensor } => write!(
                f,
                "rank {rank}'s replica of {tensor} differs from the other ranks' at step {step}. Each rank's is stored, \
                 so a resume is exact. Unless you let them drift apart on purpose, suspect that rank's hardware"
            ),
            Warning::Refetched { path } => {
                write!(f, "{} is damaged, and was read from the mirror instead; you may delete it", path.display())
            }
            Warning::PartlyImported { path, detail } => write!(f, "{}: {detail}", path.display()),
            Warning::DatasetReplaced { name } => {
                write!(f, "data set {name} now holds other data; cursors saved on the old data will refuse it")
            }
        }
    }
}

/// How many of the newest warnings a new one is compared with.
const MAX_COMPARED: usize = 64;

/// The warnings that the caller has not taken yet.
#[derive(Clone, Default)]
pub(crate) struct Warnings(Arc<Mutex<Vec<Warning>>>);

impl Warnings {
    pub fn push(&self, warning: Warning) {
        // A viewer asks the same question again and again, and may never take the warnings.
        let mut waiting = self.0.lock();
        if !waiting.iter().rev().take(MAX_COMPARED).any(|old| old.to_string() == warning.to_string()) {
            waiting.push(warning);
        }
    }

    pub fn take(&self) -> Vec<Warning> {
        std::mem::take(&mut self.0.lock())
    }
}
