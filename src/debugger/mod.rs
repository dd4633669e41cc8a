//! A run's history: its scalars and the debugger's eight streams.

mod attempts;
mod event;
mod history;
mod repeat;
mod scalar_log;
mod scalars;
mod stream;
mod stream_log;

pub use attempts::Attempt;
pub use event::{Body, Event, Position, StreamKind};
pub use repeat::Difference;
pub use scalars::Series;
pub use stream::Stream;

pub(crate) use attempts::Spans;
pub(crate) use history::{Flusher, History};
pub(crate) use repeat::Expected;
pub(crate) use scalars::{has_scalar, scalar_names, series};
