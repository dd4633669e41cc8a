//! Several processes that train one run. Rank 0 owns the journal, and the others follow it.

mod commit;
mod group;
mod relay;

pub use group::Transport;

pub(crate) use group::{Group, Ranks};
pub(crate) use relay::FileRelay;
