//! Interprets `--attempt` and `--step`, which mean the same in every command.

use lastgood::{Run, Timeline, Which};

/// The timeline as it stood when `attempt` ended, or else as it stands now.
pub fn timeline(run: &Run, attempt: Option<u32>) -> lastgood::Result<Timeline<'_>> {
    attempt.map_or(Ok(run.timeline()), |attempt| run.timeline_of(attempt))
}

pub fn parse_step(text: &str) -> Result<Which, &'static str> {
    match text {
        "good" => Ok(Which::Good),
        "best" => Ok(Which::Best),
        _ => text.parse().map(Which::Step).map_err(|_| "give a step's number, good or best"),
    }
}
