//! Looking after a run: retention, gc, forks, `verify` and `repair`.

mod best;
mod fork;
mod gc;
mod prune;
mod repair;
mod retention;
mod verify;

pub use fork::Sharing;
pub use gc::{Gc, GcPlan};
pub use repair::Repair;
pub use retention::{Goal, Retention};
pub use verify::{Finding, Verification};

pub(crate) use fork::Fork;
pub(crate) use prune::Pruner;
