//! Several processes that train one run. Rank 0 owns the journal, and the others follow it.

mod commit;
mod group;
mod layout;
mod open;

pub use group::Transport;

pub(super) use group::{Group, Ranks, Round};
pub(super) use layout::view_of;
