//! The one error type, and its grouping by remedy.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::catalog::Position;
use crate::memory::Counter;

/// The result of any lastgood call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused or failed. [`Error::kind`] groups the variants by remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused an operation on a file.
    #[error("cannot {action} {path}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was being done, as a verb.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The failure behind it.
        cause: Arc<io::Error>,
    },
    /// The disk, or a quota, is full.
    #[error("no space left to write {path}; earlier checkpoints are intact, so free some space and try again")]
    #[non_exhaustive]
    DiskFull {
        /// The file or folder.
        path: PathBuf,
    },
    /// A file or folder does not exist.
    #[error("{path} does not exist; check the path")]
    #[non_exhaustive]
    NotFound {
        /// The file or folder.
        path: PathBuf,
    },
    /// A folder holds something other than a run.
    #[error(
        "{path} is not a lastgood run (it has no FORMAT file); give a run's folder, or a new or empty folder to start a run in"
    )]
    #[non_exhaustive]
    NotARun {
        /// The file or folder.
        path: PathBuf,
    },
    /// A later release wrote the run.
    #[error("{path} is in format {found}, and this lastgood reads formats up to {supported}; upgrade lastgood")]
    #[non_exhaustive]
    NewerFormat {
        /// The file or folder.
        path: PathBuf,
        /// The run's format.
        found: u32,
        /// The newest format that this build reads.
        supported: u32,
    },
    /// The run has a writer already.
    #[error("{path} is being written by process {pid}; stop that process, or open the run read-only")]
    #[non_exhaustive]
    Locked {
        /// The file or folder.
        path: PathBuf,
        /// The writer's id; 0 if it is in another pid namespace.
        pid: u32,
    },
    /// Another writer has changed the run under this one.
    #[error("{path} was changed by another writer; open the run again")]
    #[non_exhaustive]
    Displaced {
        /// The file or folder.
        path: PathBuf,
    },
    /// The run's folder was moved or deleted while this handle was open.
    #[error("{path} was moved or deleted while it was open; close a run before you move or delete its folder")]
    #[non_exhaustive]
    Gone {
        /// Where the folder was.
        path: PathBuf,
    },

    /// The file system does not offer the lock that keeps out a second writer.
    #[error(
        "cannot lock {path}, since its file system has no file locks ({cause}); mount it with locks (on Lustre, with `-o flock`; on NFS, with the lock service running), or keep the run on another disk"
    )]
    #[non_exhaustive]
    NoLocks {
        /// The run's folder.
        path: PathBuf,
        /// The failure behind it.
        cause: Arc<io::Error>,
    },

    /// A bucket cannot be reached, or has refused a request.
    #[error("cannot use {url}: {detail}")]
    #[non_exhaustive]
    Mirror {
        /// The run's address, or its bucket's.
        url: String,
        /// What is wrong, and what to do.
        detail: String,
        /// Whether it was refused, so that trying again will not help.
        refused: bool,
    },
    /// A newer writer has taken over the run's mirror.
    #[error(
        "another writer has taken over {url}, so nothing more from this one can reach it; stop this job, unless the other was started by mistake"
    )]
    #[non_exhaustive]
    Replaced {
        /// The run's address.
        url: String,
    },

    /// A URL was given where a local path is needed, or one of an unknown kind.
    #[error(
        "{path} is a URL that cannot be used here. A run can be at s3://, gs://, az:// or file://, and other files and `repair` need a local path; for a local folder of that name, write ./{path}"
    )]
    #[non_exhaustive]
    UnsupportedUrl {
        /// What was given.
        path: PathBuf,
    },

    /// A signal handler or a callback tried to change the run while its thread was inside another call on that run.
    #[error(
        "cannot change {path} from inside another call on it, such as from a signal handler or a load_state_dict; let the handler only set a flag, and commit in the loop (in Python, open the run with handle_signals=True and read run.stop_requested)"
    )]
    #[non_exhaustive]
    Reentrant {
        /// The run's folder.
        path: PathBuf,
    },

    /// lastgood itself has failed. It says nothing about the stored data.
    #[error("lastgood has met a bug while using {path}: {detail}; please report this, and open the run again")]
    #[non_exhaustive]
    Internal {
        /// The run's folder, or a file of it.
        path: PathBuf,
        /// What went wrong.
        detail: String,
    },

    /// A reader was asked to change the run.
    #[error("{path} is open read-only; open it for writing to change it")]
    #[non_exhaustive]
    ReadOnly {
        /// The file or folder.
        path: PathBuf,
    },
    /// The handle is closed.
    #[error("{path} is closed; open it again")]
    #[non_exhaustive]
    Closed {
        /// The file or folder.
        path: PathBuf,
    },
    /// A forked child used a handle that its parent had opened.
    #[error("this handle on {path} belongs to the process that this one was forked from; open the run again here")]
    #[non_exhaustive]
    Forked {
        /// The file or folder.
        path: PathBuf,
    },
    /// The program was built with a feature of rkyv that changes its format.
    #[error(
        "this program enables one of rkyv's format features (big_endian, unaligned, pointer_width_16 or pointer_width_64), which would change lastgood's files; build without it"
    )]
    ArchiveLayout,
    /// The function given to [`interruptible`](crate::interruptible) asked to stop.
    #[error("the wait was interrupted")]
    Interrupted,
    /// A rank has failed, is lost, or is out of step with the others.
    #[error("rank {rank}: {detail}")]
    #[non_exhaustive]
    Rank {
        /// The rank.
        rank: u32,
        /// The remedy.
        kind: ErrorKind,
        /// What is wrong.
        detail: String,
    },

    /// Stored bytes are not what was written.
    #[error("{path} is damaged: {detail}; `lastgood verify` shows what is affected")]
    #[non_exhaustive]
    Damaged {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong.
        detail: String,
    },
    /// A resume found only damaged checkpoints.
    #[error("{path} has checkpoints but none is whole, so there is nothing to resume from; the newest: {newest}")]
    #[non_exhaustive]
    NoWholeCheckpoint {
        /// The file or folder.
        path: PathBuf,
        /// The damage of the newest checkpoint.
        newest: Box<Error>,
    },
    /// Retention removed what was being read.
    #[error("data was removed from {path} by its writer while it was being read; read a newer step")]
    #[non_exhaustive]
    Removed {
        /// The file or folder.
        path: PathBuf,
    },
    /// An asynchronous commit failed.
    #[error("the commit of step {step} failed: {cause}")]
    #[non_exhaustive]
    CommitFailed {
        /// The step of the commit.
        step: u64,
        /// The failure behind it.
        cause: Box<Error>,
    },
    /// A step before the newest checkpoint was committed without a resume.
    #[error(
        "cannot commit step {step}: {path} already has a checkpoint at step {newest}; resume first, or use a new folder"
    )]
    #[non_exhaustive]
    StepBehind {
        /// The file or folder.
        path: PathBuf,
        /// The step of the commit.
        step: u64,
        /// The step of the newest checkpoint.
        newest: u64,
    },

    /// There is nothing of that name or number.
    #[error("there is no {what} {name}; {}", choices(.known))]
    #[non_exhaustive]
    Unknown {
        /// The kind of thing, such as `tensor`.
        what: &'static str,
        /// What was asked for.
        name: String,
        /// What there is.
        known: Vec<String>,
    },
    /// A debugger cannot reach a trainer that would take its command.
    #[error("{detail}")]
    #[non_exhaustive]
    NoTrainer {
        /// Why not, and what to do.
        detail: String,
    },

    /// An argument or a call is wrong, and the text says how to correct it. Nothing else is reported as this.
    #[error("{0}")]
    Invalid(String),
    /// A file to import or export is at fault.
    #[error("{path}{}: {detail}", .line.map(|line| format!(", line {line}")).unwrap_or_default())]
    #[non_exhaustive]
    Input {
        /// The file or folder.
        path: PathBuf,
        /// The line, counted from 1, where the fault has one.
        line: Option<u64>,
        /// What is wrong.
        detail: String,
    },

    /// The thread has a session already.
    #[error("this thread is already bound to session {id}; end that session first")]
    #[non_exhaustive]
    AlreadyBound {
        /// The session's id.
        id: u64,
    },
    /// The thread has no session.
    #[error("this thread has no session; start or resume one first")]
    NoSession,
    /// No live session has that id.
    #[error("there is no live session {id}")]
    #[non_exhaustive]
    UnknownSession {
        /// The session's id.
        id: u64,
    },

    /// A memory limit would be passed.
    #[error(
        "memory limit of {counter}: {used} bytes are in use, and {requested} more would pass the limit of {limit}; release some or raise the limit"
    )]
    #[non_exhaustive]
    Limit {
        /// The counter.
        counter: Counter,
        /// The bytes in use.
        used: u64,
        /// The bytes that were asked for.
        requested: u64,
        /// The limit, in bytes.
        limit: u64,
    },
    /// A sum would not fit its type.
    #[error("{what} would overflow")]
    #[non_exhaustive]
    Overflow {
        /// The sum or count.
        what: String,
    },
    /// More memory was released than was reserved.
    #[error("cannot release {requested} bytes from {counter}: only {reserved} are reserved")]
    #[non_exhaustive]
    Underflow {
        /// The counter.
        counter: Counter,
        /// The bytes that are reserved.
        reserved: u64,
        /// The bytes that were asked for.
        requested: u64,
    },

    /// The position is in an epoch that has been cleaned.
    #[error("the stream was cleaned; continue from {start}")]
    #[non_exhaustive]
    Cleaned {
        /// The start of the current epoch.
        start: Position,
    },
    /// The position is beyond the end of the stream.
    #[error("position {position} is past the stream's tail, {tail}")]
    #[non_exhaustive]
    PastTail {
        /// The position that was asked for.
        position: Position,
        /// The stream's tail.
        tail: Position,
    },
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
    /// lastgood has a bug: report it.
    Internal,
}

impl Error {
    /// The remedy that this error calls for.
    pub fn kind(&self) -> ErrorKind {
        use Error::*;
        match self {
            CommitFailed { cause, .. } => cause.kind(),
            Rank { kind, .. } => *kind,
            Damaged { .. } | NoWholeCheckpoint { .. } => ErrorKind::Damage,
            Displaced { .. } | Replaced { .. } | Gone { .. } | Closed { .. } | Forked { .. } => ErrorKind::Reopen,
            Internal { .. } => ErrorKind::Internal,
            NotFound { .. } | Unknown { .. } | UnknownSession { .. } | Removed { .. } => ErrorKind::NotFound,
            Io { .. }
            | DiskFull { .. }
            | Locked { .. }
            | NoLocks { .. }
            | Mirror { .. }
            | NoTrainer { .. }
            | Limit { .. }
            | Interrupted => ErrorKind::Unavailable,
            _ => ErrorKind::Usage,
        }
    }

    pub(crate) fn damaged(path: impl Into<PathBuf>, detail: impl Into<String>) -> Self {
        Error::Damaged { path: path.into(), detail: detail.into() }
    }

    /// The error for a panic that was caught.
    pub(crate) fn panicked(path: impl Into<PathBuf>, panic: Box<dyn std::any::Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Error::Internal { path: path.into(), detail: text.unwrap_or("a panic").into() }
    }

    /// An [`Error::Rank`] for a [`Transport`](crate::Transport) that cannot reach `rank`.
    pub fn lost_rank(rank: u32, detail: impl Into<String>) -> Self {
        Error::Rank { rank, kind: ErrorKind::Unavailable, detail: detail.into() }
    }

    /// The error for a failure to `action`, such as `read`, a file: [`Error::DiskFull`], [`Error::NotFound`] or
    /// [`Error::Io`]. It is for a [`Source`](crate::tensor::Source) that reads files of its own.
    pub fn io(action: &'static str, path: impl Into<PathBuf>, cause: io::Error) -> Self {
        let path = path.into();
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::DiskFull { path },
            io::ErrorKind::NotFound => Error::NotFound { path },
            _ => Error::Io { action, path, cause: Arc::new(cause) },
        }
    }

    /// An [`Error::Unknown`]: there is no `what` of this `name`, and the message lists those that are `known`.
    pub fn unknown<T: ToString>(what: &'static str, name: impl ToString, known: impl IntoIterator<Item = T>) -> Self {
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

const SHOWN_AT_EACH_END: usize = 8;

fn choices(known: &[String]) -> String {
    match known.len() {
        0 => "there are none".into(),
        n if n <= 3 * SHOWN_AT_EACH_END => format!("choose from: {}", abridged(known)),
        n => format!("choose from these {n}: {}", abridged(known)),
    }
}

/// Lists names for a message, without the middle of a long list.
pub(crate) fn abridged(names: &[String]) -> String {
    match names.len() {
        n if n <= 3 * SHOWN_AT_EACH_END => names.join(", "),
        n => format!("{}, ..., {}", names[..SHOWN_AT_EACH_END].join(", "), names[n - SHOWN_AT_EACH_END..].join(", ")),
    }
}

/// Attaches the action and the path to an I/O failure.
pub(crate) trait IoContext<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        // The journal of a run in a bucket is read as a file, and fails as the bucket does.
        self.map_err(|cause| cause.into().downcast().unwrap_or_else(|cause| Error::io(action, path, cause)))
    }
}
