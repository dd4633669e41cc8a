//! Takes a debugger's changes to the watchpoints to the other ranks, and brings back their requests to pause.

use std::sync::Arc;

use super::topics::{Answers, Reports};
use crate::Result;
use crate::debugger::{Changes, ask_to_pause, take_pause};
use crate::format::records::Body;
use crate::store::RunDir;

/// Either end.
pub(crate) struct Steering {
    pub changes: Arc<Changes>,
    /// Set for the keeper of a folder, in whose `inbox/` the ranks there ask for a pause.
    pub kept: Option<RunDir>,
}

/// How many changes the rank has heard of, and whether a rank in its folder wants a pause.
type Report = (u64, bool);

/// The number of the first of some changes, and those.
type Answer = (u64, Vec<Body>);

impl Reports for Steering {
    type Report = Report;
    type Answer = Answer;

    fn report(&self) -> Result<Report> {
        Ok((self.changes.count(), self.kept.as_ref().is_some_and(take_pause)))
    }

    fn hear(&self, (first, changes): Answer) {
        self.changes.extend_from(first, changes);
    }
}

impl Answers for Steering {
    type Report = Report;
    type Answer = Answer;

    fn take(&self, _: u32, (_, pause): &mut Report) -> Result<()> {
        self.kept.as_ref().filter(|_| *pause).map_or(Ok(()), ask_to_pause)
    }

    fn answer(&self, _: u32, (heard, _): Report) -> Answer {
        (heard, self.changes.records_from(heard))
    }
}
