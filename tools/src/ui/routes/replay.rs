//! The hits of a replay and of the live trainer, each with the way back.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use lastgood::debugger::{Hit, Replay, Watchpoint};

use crate::output::debugger::{hit_json, measured};
use crate::output::json::{self, Json, json};
use crate::output::replay::{abandoned, first_evidence, folded_json, fork_command, found};
use crate::ui::cache::Cached;
use crate::ui::params::Params;
use crate::ui::target::Target;

const MAX_HITS: usize = 500;
const MAX_WATCHPOINTS: usize = 64;

pub fn get(target: &Target, params: &Params) -> Result<Json> {
    let watchpoints = params.all("watch").map(str::parse).collect::<Result<Vec<Watchpoint>, _>>()?;
    ensure!(watchpoints.len() <= MAX_WATCHPOINTS, "give at most {MAX_WATCHPOINTS} watchpoints");
    let (replay, timeline) = (replay(target, &watchpoints)?, target.timeline()?);
    let (checkpoints, recordings) = (timeline.checkpoints()?, timeline.recordings());
    let attempt = target.attempt.filter(|&id| id != target.stamp.summary.attempt);
    let fork = |step: Option<u64>| fork_command(&target.identity.path, step?, attempt);
    // A checkpoint from after the run went wrong is no good, even if it comes before this hit.
    let with_way_back = |mut object: Json, hit: &Hit, found: String| {
        let bad = replay.first_bad_step.map_or(hit.step, |first| first.min(hit.step));
        let good = checkpoints.iter().map(|it| it.step).rfind(|&step| step < bad);
        (object["found"], object["last_good"], object["fork_command"]) = (found.into(), good.into(), fork(good).into());
        object
    };

    let hits =
        replay.hits.iter().take(MAX_HITS).map(|it| with_way_back(folded_json(&replay, it), &it.first, found(it)));
    let (live, set) = (live_hits(target)?, recordings.watchpoints()?);
    let live = live.first.iter().map(|hit| {
        let mut object = with_way_back(hit_json(hit), hit, measured(hit));
        object["condition"] = set.get(&hit.watchpoint).map_or("(deleted)", |it| it.condition.name()).into();
        object
    });
    // Those of the step at which the run broke, or else of the first hit.
    let step = replay.first_bad_step.or(first_evidence(&replay).map(|hit| hit.first.step));
    let rank = replay.hits.iter().find(|hit| Some(hit.first.step) == step).map_or(0, |hit| hit.first.rank);
    let batches = step.map(|step| recordings.batches(step, rank)).transpose()?;
    Ok(json!({
        "hits": hits.collect::<Json>(),
        "more_hits": replay.hits.len().saturating_sub(MAX_HITS),
        "first_bad_step": replay.first_bad_step,
        "last_good": replay.last_good,
        "fork_command": fork(replay.last_good.filter(|_| replay.first_bad_step.is_some())),
        "rerun_command": crate::output::replay::rerun_command(&target.identity.path, &replay).filter(|_| attempt.is_none()),
        "batches": batches.iter().flatten().map(json::value).collect::<Json>(),
        "live_hits": live.collect::<Json>(),
        "abandoned": earlier_hit(target, &replay, &watchpoints)?,
    }))
}

pub fn replay(target: &Target, watchpoints: &[Watchpoint]) -> Result<Arc<Replay>> {
    let name = format!("replay {:?}", Vec::from_iter(watchpoints.iter().map(Watchpoint::to_string)));
    target.cached(name, |_| Ok(target.timeline()?.replay(watchpoints)?))
}

impl Cached for Replay {
    fn bytes(&self) -> usize {
        self.hits.iter().map(|hit| size_of_val(hit) + hit.first.name.len()).sum()
    }
}

/// The first hit of an attempt that a resume cut off, if there is one.
#[derive(Clone)]
struct EarlierHit(Json);

fn earlier_hit(target: &Target, replay: &Replay, watchpoints: &[Watchpoint]) -> Result<Json> {
    if target.attempt.is_some() || first_evidence(replay).is_some() {
        return Ok(Json::Null);
    }
    let search = || {
        let found = abandoned(target.run()?, replay, watchpoints)?;
        let found = found.map(|(id, hit)| json!({ "attempt": id, "step": hit.first.step, "name": hit.first.name }));
        Ok(EarlierHit(found.into()))
    };
    Ok(target.cached(format!("earlier hit {watchpoints:?}"), |old| old.map_or_else(search, Ok))?.0.clone())
}

impl Cached for EarlierHit {
    fn bytes(&self) -> usize {
        self.0.to_string().len()
    }
}

/// The live trainer's first hit of each watchpoint and tensor.
#[derive(Clone, Default)]
pub struct LiveHits {
    pub first: Vec<Hit>,
    /// The step of the last hit that was read.
    reached: u64,
}

pub fn live_hits(target: &Target) -> Result<Arc<LiveHits>> {
    target.cached("live hits".into(), |old| {
        let LiveHits { mut first, reached } = old.unwrap_or_default();
        // A recheck may have changed the hits of the last step.
        first.retain(|hit| hit.step < reached);
        let new = target.timeline()?.recordings().hits(reached..=u64::MAX)?;
        let reached = new.last().map_or(reached, |hit| hit.step);
        let mut seen = HashSet::new();
        let is_first =
            |hit: &Hit| seen.insert((hit.watchpoint, hit.name.clone(), hit.slot, hit.rank, hit.is_evidence()));
        Ok(LiveHits { first: first.into_iter().chain(new).filter(is_first).take(MAX_HITS).collect(), reached })
    })
}

impl Cached for LiveHits {
    fn bytes(&self) -> usize {
        self.first.iter().map(|hit| size_of_val(hit) + hit.name.len()).sum()
    }
}
