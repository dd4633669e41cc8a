//! A debugger's side of a live trainer: commands go through `inbox/`, and answers come in the streams.

use std::time::{Duration, Instant};

use super::inbox;
use crate::catalog::{Position, StreamKind};
use crate::debugger::commands::PROTOCOL;
use crate::debugger::{Body, Command, Metadata, Phase, Recordings};
use crate::store::WriterLock;
use crate::wait::check_interrupt;
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(10);
/// How long a writer may take to record its first tensor, before it counts as one that never will.
const FIRST_RECORD_TIMEOUT: Duration = Duration::from_secs(25);

pub(crate) fn metadata(recordings: &Recordings) -> Result<Metadata> {
    let dir = recordings.history.store.db.dir();
    let (holder, queued) = (WriterLock::holder(dir), !inbox::is_empty(dir));
    let stream = recordings.stream(StreamKind::Metadata);
    let tail = stream.tail()?;
    let last = stream.read(Position { sequence: tail.sequence.saturating_sub(1), ..tail }, 1)?.pop();
    let Some(Body::Metadata(mut metadata)) = last.map(|event| event.body) else { return Ok(Metadata::default()) };
    metadata.phase = match metadata.phase {
        _ if holder.is_none_or(|pid| pid != 0 && pid != metadata.pid) => Phase::Pending,
        _ if metadata.protocol != PROTOCOL => Phase::Mismatch,
        Phase::Waiting if queued => Phase::Sending,
        phase => phase,
    };
    Ok(metadata)
}

/// Sends a command, and waits for the trainer to take it.
pub(crate) fn send(recordings: &Recordings, command: Command) -> Result<Option<u64>> {
    let (dir, replies) = (recordings.history.store.db.dir(), recordings.stream(StreamKind::Data));
    let no_trainer = |detail: &str| Error::NoTrainer { detail: detail.into() };
    let gone = || no_trainer(&format!("no trainer is writing {}", dir.root.display()));
    let Some(pid) = WriterLock::holder(dir) else {
        // These two are allowed in every state, and with no trainer they have nothing left to do.
        return if matches!(command, Command::Terminate | Command::Detach) { Ok(None) } else { Err(gone()) };
    };
    let (started, dismisses) = (Instant::now(), matches!(command, Command::Dismiss(_)));
    // Format 1's release would drop that command unread, and never answer.
    let is_too_old = dismisses && recordings.history.store.db.opened_format() == 1;
    loop {
        match metadata(recordings)?.phase {
            phase if phase == Phase::Mismatch || is_too_old => {
                return Err(no_trainer("the trainer runs another version of lastgood; use that version here"));
            }
            Phase::Pending | Phase::ReceiveGraph
                if command == Command::Pause && started.elapsed() < FIRST_RECORD_TIMEOUT =>
            {
                WriterLock::holder(dir).ok_or_else(gone)?;
            }
            Phase::Pending if command != Command::Terminate && !dismisses => {
                return Err(no_trainer(
                    "the trainer records no tensors, so it cannot be steered; record or watch some",
                ));
            }
            _ => break,
        }
        check_interrupt()?;
        std::thread::sleep(POLL);
    }
    let mut from = replies.tail()?;
    let (started, number) = (Instant::now(), inbox::send(dir, pid, command)?);
    loop {
        // Asked first, so that the last reply of a trainer that has just left is not missed.
        let alive = WriterLock::holder(dir) == Some(pid);
        for event in replies.read(from, usize::MAX)? {
            from = event.position.next();
            match event.body {
                Body::Reply { to, outcome } if to == number => return outcome.map_err(Error::Invalid),
                _ => {}
            }
        }
        if !alive {
            return Err(gone());
        }
        if started.elapsed() > FIRST_RECORD_TIMEOUT && metadata(recordings)?.phase == Phase::Pending {
            return Err(no_trainer(
                "the command is queued, but the trainer has not looked; its loop must read stop_requested",
            ));
        }
        check_interrupt()?;
        std::thread::sleep(POLL);
    }
}

/// Waits until the trainer waits or is gone.
pub(crate) fn wait(recordings: &Recordings) -> Result<Metadata> {
    loop {
        let metadata = metadata(recordings)?;
        if !matches!(metadata.phase, Phase::Running | Phase::Sending | Phase::ReceiveGraph) {
            return Ok(metadata);
        }
        check_interrupt()?;
        std::thread::sleep(POLL);
    }
}
