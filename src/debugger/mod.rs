//! A run's history and the debugger: scalars, the eight streams, watchpoints and replay.

mod commands;
mod events;
mod handle;
mod live;
mod record;
mod replay;
mod watch;

pub use crate::catalog::{Position, StreamKind};
pub use crate::history::{Attempt, Difference, ScalarSummary, Series};
pub use commands::{Command, Metadata, Phase};
pub use events::body::{Body, Device, Event, Graph, GraphNode};
pub use events::stream::Stream;
pub use handle::Debugger;
pub use record::input::Recording;
pub use record::reader::Recordings;
pub use record::summary::TensorRecord;
pub use record::tensor_id::TensorId;
pub use replay::{FoldedHit, Replay};
pub use watch::condition::Condition;
pub use watch::hit::{ErrorCode, Hit};
#[doc(hidden)]
pub use watch::spike::Spikes;
pub use watch::watchpoint::{OnHit, Watchpoint};

pub(crate) use live::Trainer;
pub(crate) use live::peers::{Changes, ask_to_pause, take_pause};
pub(crate) use replay::health::Health;
pub(crate) use replay::replay;
