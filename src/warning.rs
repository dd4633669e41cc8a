//! What the library has to say when a call succeeds all the same.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Error;
use crate::debugger::{Difference, Hit, Watchpoint};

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
    /// A resume passed over a damaged checkpoint.
    #[non_exhaustive]
    SkippedCheckpoint {
        /// Its step.
        step: u64,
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
            Warning::NotRepeated(difference) => write!(
                f,
                "the resumed run did not repeat itself: {difference}. Is something missing from the state, such as \
                 the data loader? If the value is a timing or the like, log it as a gauge"
            ),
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
            Warning::PartlyImported { path, detail } => write!(f, "{}: {detail}", path.display()),
            Warning::DatasetReplaced { name } => {
                write!(f, "data set {name} now holds other data; cursors saved on the old data will refuse it")
            }
        }
    }
}

/// The warnings that the caller has not taken yet.
#[derive(Clone, Default)]
pub(crate) struct Warnings(Arc<Mutex<Vec<Warning>>>);

impl Warnings {
    pub fn push(&self, warning: Warning) {
        self.0.lock().push(warning);
    }

    pub fn take(&self) -> Vec<Warning> {
        std::mem::take(&mut self.0.lock())
    }
}
