//! Several processes that train one run. Rank 0 owns the journal, and the others follow it.

mod commit;
mod files;
mod folders;
mod group;
mod journal;
mod link;
mod relay;
mod replicas;
mod steering;
mod topics;
mod transport;

pub use transport::Transport;

pub(crate) use files::FileRelay;
pub(crate) use folders::{Folders, clear_marks, keeper_of, mark};
pub(crate) use group::{Failure, Group};
pub(crate) use journal::{JournalCopy, JournalSource};
pub(crate) use link::Pulse;
pub(crate) use relay::{Inlet, Outbox};
pub(crate) use steering::Steering;
pub(crate) use topics::{Answers, Reports, Topic};
pub(crate) use transport::Ranks;
