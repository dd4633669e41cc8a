//! What a rank other than 0 knows of the mirror. Rank 0 tells it in the background.

use std::sync::Arc;

use parking_lot::Mutex;

use super::hosts::{Answer, Report};
use super::keeper::Keeper;
use super::note::Note;
use crate::format::records::MirrorNote;
use crate::ranks::{Pulse, Reports};
use crate::store::RunDir;
use crate::{Error, Result};

pub(crate) struct Informed {
    pulse: Arc<Pulse>,
    url: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    note: MirrorNote,
    /// How many waits have begun, and how many go on.
    waits: (u64, u64),
    /// The last wait that rank 0 has heard of, and the journal's last entry by then.
    awaited: (u64, u64),
}

impl Informed {
    /// It starts from the note that rank 0 had when the run was opened.
    pub fn new(pulse: Arc<Pulse>, url: String, note: MirrorNote) -> Self {
        Informed { pulse, url, state: Mutex::new(State { note, ..State::default() }) }
    }

    pub fn note(&self, dir: &RunDir) -> Note {
        Note::told(dir, &self.url, self.state.lock().note.clone())
    }

    /// Waits until the bucket has all that rank 0 has now.
    pub fn wait(&self) -> Result<()> {
        let number = {
            let (begun, going_on) = &mut self.state.lock().waits;
            (*begun, *going_on) = (*begun + 1, *going_on + 1);
            *begun
        };
        let mut entry = None;
        let outcome = self.pulse.wait(|| {
            let State { note, awaited, .. } = &*self.state.lock();
            entry = entry.or((awaited.0 >= number).then_some(awaited.1));
            match note.failure.clone() {
                _ if entry.is_some_and(|entry| note.covers(entry)) => Some(Ok(())),
                failure => failure.map(|detail| Err(Error::lost_rank(0, detail))),
            }
        });
        self.state.lock().waits.1 -= 1;
        outcome
    }
}

/// A follower's end of the ranks' talk about the mirror.
pub(crate) struct FollowerEnd {
    pub informed: Arc<Informed>,
    pub keeper: Option<Keeper>,
}

impl Reports for FollowerEnd {
    type Report = Report;
    type Answer = Answer;

    fn report(&self) -> Result<Report> {
        let (begun, going_on) = self.informed.state.lock().waits;
        let report = self.keeper.as_ref().map(Keeper::report).unwrap_or_default();
        Ok(Report { waiting: (going_on > 0).then_some(begun), ..report })
    }

    fn hear(&self, Answer { note, awaited, orders }: Answer) {
        if let Some(keeper) = &self.keeper {
            keeper.obey(orders);
        }
        let state = &mut *self.informed.state.lock();
        (state.note, state.awaited) = (note, awaited.unwrap_or(state.awaited));
    }
}
