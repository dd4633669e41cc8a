//! What a rank other than 0 knows of the mirror. Rank 0 tells it in the background.

use std::sync::Arc;

use parking_lot::Mutex;

use super::hosts::{Answer, Report};
use super::keeper::Keeper;
use super::note::Note;
use crate::Result;
use crate::format::records::MirrorNote;
use crate::ranks::{Failure, Pulse, Reports};
use crate::store::RunDir;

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
    /// The last wait that has ended, and its failure. The earlier ones have ended with it.
    awaited: (u64, Option<Failure>),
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
        let outcome = self.pulse.wait(|| {
            let (ended, failure) = &self.state.lock().awaited;
            (*ended >= number).then(|| failure.as_ref().map_or(Ok(()), |failure| Err(failure.error())))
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
        state.note = note;
        awaited.into_iter().for_each(|awaited| state.awaited = awaited);
    }
}
