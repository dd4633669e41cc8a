//! The eight streams of events. What an event says is left to the debugger.

mod quiet;
pub(super) mod read;
pub(super) mod write;
