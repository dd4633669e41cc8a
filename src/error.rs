//! The one error type, and its grouping by remedy.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::debugger::Position;
use crate::memory::Counter;

/// The result of any lastgood call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused or failed. [`Error::kind`] groups the variants by remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    #[error("no space left to write {path}; earlier checkpoints are intact, so free some space and try again")]
    DiskFull { path: PathBuf },
    #[error("{path} does not exist; check the path")]
    NotFound { path: PathBuf },
    #[error(
        "{path} is not a lastgood run (it has no FORMAT file); give a run's folder, or a new or empty folder to start a run in"
    )]
    NotARun { path: PathBuf },
    #[error("{path} is in format {found}, and this lastgood reads formats up to {supported}; upgrade lastgood")]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    #[error("{path} is being written by process {pid}; stop that process, or open the run read-only")]
    Locked { path: PathBuf, pid: u32 },
    #[error("{path} was changed by another writer; open the run again")]
    Displaced { path: PathBuf },
    #[error("{path} is open read-only; open it for writing to change it")]
    ReadOnly { path: PathBuf },
    #[error("{path} is closed; open it again")]
    Closed { path: PathBuf },
    #[error(
        "cannot use {path} in a process forked after its parent opened a run; use it in the parent, or start this process with spawn"
    )]
    Forked { path: PathBuf },
    #[error(
        "this program enables one of rkyv's format features (big_endian, unaligned, pointer_width_16 or pointer_width_64), which would change lastgood's files; build without it"
    )]
    ArchiveLayout,
    #[error("the wait was interrupted")]
    Interrupted,
    #[error("rank {rank}: {detail}")]
    Rank { rank: u32, kind: ErrorKind, detail: String },

    #[error("{path} is damaged: {detail}; `lastgood verify` shows what is affected")]
    Damaged { path: PathBuf, detail: String },
    #[error("{path} has checkpoints but none is whole, so there is nothing to resume from; the newest: {newest}")]
    NoWholeCheckpoint { path: PathBuf, newest: Box<Error> },
    #[error("data was removed from {path} by its writer while it was being read; read a newer step")]
    Removed { path: PathBuf },
    #[error("the commit of step {step} failed: {cause}")]
    CommitFailed { step: u64, cause: Box<Error> },
    #[error(
        "cannot commit step {step}: {path} already has a checkpoint at step {newest}; resume first, or use a new folder"
    )]
    StepBehind { path: PathBuf, step: u64, newest: u64 },

    #[error("there is no {what} {name}; {}", choices(.known))]
    Unknown { what: &'static str, name: String, known: Vec<String> },
    #[error("{0}")]
    Invalid(String),
    #[error("{path}{}: {detail}", .line.map(|line| format!(", line {line}")).unwrap_or_default())]
    Input { path: PathBuf, line: Option<u64>, detail: String },

    #[error("this thread is already bound to session {id}; end that session first")]
    AlreadyBound { id: u64 },
    #[error("this thread has no session; start or resume one first")]
    NoSession,
    #[error("there is no live session {id}")]
    UnknownSession { id: u64 },

    #[error(
        "memory limit of {counter}: {used} bytes are in use, and {requested} more would pass the limit of {limit}; release some or raise the limit"
    )]
    Limit { counter: Counter, used: u64, requested: u64, limit: u64 },
    #[error("{what} would overflow")]
    Overflow { what: String },
    #[error("cannot release {requested} bytes from {counter}: only {reserved} are reserved")]
    Underflow { counter: Counter, reserved: u64, requested: u64 },

    #[error("the stream was cleaned; continue from {start}")]
    Cleaned { start: Position },
    #[error("position {position} is past the stream's tail, {tail}")]
    PastTail { position: Position, tail: Position },
}

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call or its input is wrong: fix it.
    Usage,
    /// The thing that was asked for is not there.
    NotFound,
    /// A lock, a limit, the disk or the system is in the way: clear it and retry.
    Unavailable,
    /// This handle is of no further use: open the run again.
    Reopen,
    /// Stored data is damaged.
    Damage,
}

impl Error {
    /// The remedy that this error calls for.
    pub fn kind(&self) -> ErrorKind {
        use Error::*;
        match self {
            CommitFailed { cause, .. } => cause.kind(),
            Rank { kind, .. } => *kind,
            Damaged { .. } | NoWholeCheckpoint { .. } => ErrorKind::Damage,
            Displaced { .. } | Closed { .. } | Forked { .. } => ErrorKind::Reopen,
            NotFound { .. } | Unknown { .. } | UnknownSession { .. } | Removed { .. } => ErrorKind::NotFound,
            Io { .. } | DiskFull { .. } | Locked { .. } | Limit { .. } | Interrupted => ErrorKind::Unavailable,
            _ => ErrorKind::Usage,
        }
    }

    pub(crate) fn damaged(path: impl Into<PathBuf>, detail: impl Into<String>) -> Self {
        Error::Damaged { path: path.into(), detail: detail.into() }
    }

    pub(crate) fn unknown<T: ToString>(
        what: &'static str,
        name: impl ToString,
        known: impl IntoIterator<Item = T>,
    ) -> Self {
        let known = known.into_iter().map(|item| item.to_string()).collect();
        Error::Unknown { what, name: name.to_string(), known }
    }

    /// Says what damaged bytes belong to. Other errors pass through.
    pub(crate) fn within(self, owner: impl FnOnce() -> String) -> Self {
        match self {
            Error::Damaged { path, detail } => Error::damaged(path, format!("{detail}, in {}", owner())),
            other => other,
        }
    }
}

fn choices(known: &[String]) -> String {
    const SHOWN_AT_EACH_END: usize = 8;
    match known.len() {
        0 => "there are none".into(),
        n if n <= 3 * SHOWN_AT_EACH_END => format!("choose from: {}", known.join(", ")),
        n => format!(
            "choose from these {n}: {}, ..., {}",
            known[..SHOWN_AT_EACH_END].join(", "),
            known[n - SHOWN_AT_EACH_END..].join(", ")
        ),
    }
}

/// Attaches the action and the path to an I/O failure.
pub(crate) trait IoContext<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| {
            let (cause, path) = (cause.into(), path.to_owned());
            match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::DiskFull { path },
                io::ErrorKind::NotFound => Error::NotFound { path },
                _ => Error::Io { action, path, cause: Arc::new(cause) },
            }
        })
    }
}
