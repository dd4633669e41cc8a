//! What a replay found, and the commands to suggest next.

use anyhow::Result;
use lastgood::debugger::{FoldedHit, Recordings, Replay, StreamKind, Watchpoint};
use lastgood::{Run, Value};

use super::Args;
use crate::choice;
use crate::output::replay::{abandoned, first_evidence, fork_command, rerun_command};
use crate::output::text;

pub struct Report<'a> {
    pub args: &'a Args,
    pub replay: Replay,
    pub recordings: Recordings,
    pub several_ranks: bool,
    /// The attempt that was replayed, unless it is the newest.
    pub attempt: Option<u32>,
    /// Whether a resume from "good" picks the replay's checkpoint.
    pub good_agrees: bool,
    /// If the timeline has no hits, an earlier attempt that has some, with its first hit.
    pub abandoned: Option<(u32, FoldedHit)>,
}

impl<'a> Report<'a> {
    pub fn read(run: &Run, args: &'a Args) -> Result<Self> {
        let mut watchpoints = args.watch.clone();
        if args.recommended {
            watchpoints.extend(Watchpoint::recommended_for_replay());
        }
        let timeline = choice::timeline(run, args.attempt)?;
        let (replay, attempts) = (timeline.replay(&watchpoints)?, run.attempts()?);
        let attempt = args.attempt.filter(|&id| attempts.last().is_some_and(|newest| newest.id != id));
        let abandoned = if args.attempt.is_none() { abandoned(run, &replay, &watchpoints)? } else { None };
        Ok(Report {
            good_agrees: attempt.is_none() && (watchpoints.is_empty() || timeline.last_good()? == replay.last_good),
            several_ranks: run
                .stream(StreamKind::Tensor)
                .ranks()?
                .into_iter()
                .chain(timeline.scalar_ranks()?)
                .any(|rank| rank > 0),
            recordings: timeline.recordings(),
            args,
            replay,
            attempt,
            abandoned,
        })
    }

    /// The first real hit, as opposed to one that only reports missing data.
    pub fn first(&self) -> Option<&FoldedHit> {
        first_evidence(&self.replay)
    }

    pub fn first_lasting(&self) -> Option<&FoldedHit> {
        self.replay.hits.iter().find(|hit| hit.lasting && hit.first.is_evidence())
    }

    pub fn batches(&self, hit: &FoldedHit) -> Result<Vec<Value>> {
        Ok(self.recordings.batches(hit.first.step, hit.first.rank)?)
    }

    pub fn fork_command(&self) -> Option<String> {
        let step = self.replay.last_good.filter(|_| self.replay.first_bad_step.is_some())?;
        fork_command(&self.args.run, step, self.attempt)
    }

    pub fn rerun_command(&self) -> Option<String> {
        rerun_command(&self.args.run, &self.replay, self.replay.first_bad_step?).filter(|_| self.attempt.is_none())
    }

    pub fn replay_command(&self, attempt: u32) -> String {
        let watches: Vec<_> =
            self.args.watch.iter().map(|it| format!(" --watch {}", text::quote(&it.to_string()))).collect();
        let recommended = if self.args.recommended { " --recommended" } else { "" };
        format!(
            "lastgood replay {} --attempt {attempt}{}{recommended}",
            text::quote_path(&self.args.run),
            watches.concat()
        )
    }
}
