//! What the trainers of several ranks have to tell each other. Only rank 0 takes a debugger's commands.

use parking_lot::Mutex;

use super::{Live, Trainer, inbox};
use crate::Result;
use crate::debugger::{Body, Command, Watchpoint};
use crate::format::records;
use crate::store::RunDir;

/// The changes that a debugger has made to the watchpoints since the run was opened, each an id with its new watchpoint.
#[derive(Default)]
pub(crate) struct Changes(Mutex<Vec<(u64, Option<Watchpoint>)>>);

impl Changes {
    pub(super) fn extend(&self, changes: Vec<(u64, Option<Watchpoint>)>) {
        self.0.lock().extend(changes);
    }

    pub fn count(&self) -> u64 {
        self.0.lock().len() as u64
    }

    pub fn records_from(&self, first: u64) -> Vec<records::Body> {
        let all = self.0.lock();
        let new = all.iter().skip(first as usize).cloned();
        new.filter_map(|(id, watchpoint)| Body::Watchpoint { id, watchpoint }.into_record().ok()).collect()
    }

    /// Adds those of rank 0's changes from number `first` on that are new here.
    pub fn extend_from(&self, first: u64, records: Vec<records::Body>) {
        let all = &mut *self.0.lock();
        for record in records.into_iter().skip(all.len().saturating_sub(first as usize)) {
            if let Some(Body::Watchpoint { id, watchpoint }) = Body::from_record(record, 0, 0) {
                all.push((id, watchpoint));
            }
        }
    }
}

/// Asks the trainer that holds a folder's lock for a pause.
pub(crate) fn ask_to_pause(dir: &RunDir) -> Result<()> {
    inbox::send(dir, 0, Command::Pause).map(drop)
}

/// Whether that has been asked since the last call, in another folder than rank 0's.
pub(crate) fn take_pause(dir: &RunDir) -> bool {
    inbox::take(dir).iter().any(|(_, command)| *command == Command::Pause)
}

impl Trainer {
    /// Makes the changes on a follower that have arrived from rank 0.
    pub(super) fn adopt_changes(&self, live: &mut Live) {
        let new = self.changes.0.lock()[live.adopted..].to_vec();
        for (id, watchpoint) in new {
            live.adopted += 1;
            live.watchpoints.apply(id, watchpoint);
            self.alarms.lock().update(&live.watchpoints, id);
        }
    }
}
