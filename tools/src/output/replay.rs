//! What a replay found, and what to do about it.

use std::path::Path;

use anyhow::Result;
use lastgood::Run;
use lastgood::debugger::{FoldedHit, Replay, Watchpoint};

use super::json::Json;
use super::record::stats_json;
use super::{debugger, text};
use crate::location;

/// How many earlier attempts are searched when the current timeline has no hits. Each costs a replay.
const EARLIER_ATTEMPTS: usize = 5;

pub const LACKED_DATA: &str = "It could not be evaluated, which says nothing against the tensor.";
pub const PASSED: &str = "It passed, as the overflows of a gradient scaler do.";

pub fn first_evidence(replay: &Replay) -> Option<&FoldedHit> {
    replay.hits.iter().find(|hit| hit.first.is_evidence())
}

/// Describes what is wrong with the tensor that was hit.
pub fn found(FoldedHit { first, stats, scalar, .. }: &FoldedHit) -> String {
    let kinds = [(stats.nan, "NaN"), (stats.pos_inf, "+infinity"), (stats.neg_inf, "-infinity")];
    let present = kinds.iter().filter(|(count, _)| *count > 0);
    let kinds: Vec<_> =
        present.map(|(count, kind)| if *scalar { kind.to_string() } else { format!("{count} {kind}") }).collect();
    match () {
        () if kinds.is_empty() || first.error_code.bits() != 0 => debugger::measured(first),
        () if *scalar => kinds.concat(),
        () => format!("{} of {}", kinds.join(" and "), text::count(stats.count as usize, "value")),
    }
}

/// Why a hit is no fault, if it is none.
pub fn excuse(hit: &FoldedHit) -> Option<&'static str> {
    match hit.fault_step {
        Some(_) => None,
        None if !hit.first.is_evidence() => Some(LACKED_DATA),
        None if hit.mask => Some("It was infinite from the start, as a mask is."),
        None => Some(PASSED),
    }
}

pub fn folded_json(replay: &Replay, hit: &FoldedHit) -> Json {
    let mut object = debugger::hit_json(&hit.first);
    object["condition"] = replay.watchpoints[&hit.first.watchpoint].condition.name().into();
    object["source"] = if hit.scalar { "scalar" } else { "recording" }.into();
    object["stats"] = stats_json(&hit.stats);
    object["lasting"] = hit.lasting.into();
    object["last_step"] = hit.last_step.into();
    object["step_count"] = hit.step_count.into();
    object
}

/// If `replay` has no hits, finds the newest attempt that a resume abandoned and that has some, with its first hit.
pub fn abandoned(run: &Run, replay: &Replay, watchpoints: &[Watchpoint]) -> Result<Option<(u32, FoldedHit)>> {
    if first_evidence(replay).is_none() {
        let attempts = run.attempts()?;
        // Attempts from before a fork belong to the parent run, so they are not searched.
        let own = attempts.windows(2).rev().take_while(|pair| pair[1].forked_from.is_none());
        for pair in own.filter(|pair| pair[1].resumed_from.is_some()).take(EARLIER_ATTEMPTS) {
            if let Some(hit) = first_evidence(&run.timeline_of(pair[0].id)?.replay(watchpoints)?) {
                return Ok(Some((pair[0].id, hit.clone())));
            }
        }
    }
    Ok(None)
}

/// The command that forks `run` at a checkpoint, into a folder beside it.
pub fn fork_command(run: &Path, step: u64, attempt: Option<u32>) -> Option<String> {
    // A path such as `.` has no name to append a suffix to, and the fork must not be created inside the run.
    let named = match run.file_name() {
        Some(_) if !location::is_url(run) => run.components().collect(),
        _ => location::real(run).ok()?,
    };
    let new = text::quote_path(format!("{}-from-{step}", named.display()).as_ref());
    let attempt = attempt.map_or_else(String::new, |id| format!(" --attempt {id}"));
    Some(format!("lastgood fork {} {new} --step {step}{attempt}", text::quote_path(run)))
}

/// The command that recomputes the first bad step. The user completes it, since a run never supplies a command.
pub fn rerun_command(run: &Path, replay: &Replay, step: u64) -> Option<String> {
    let chosen = match first_evidence(replay) {
        _ if step == 0 => return None,
        Some(hit) if hit.lasting => "--trace".into(),
        _ => format!("--step {step} --trace"),
    };
    Some(format!("lastgood rerun {} {chosen} -- python train.py ...", text::quote_path(run)))
}
