//! The hits of a replay and of the live trainer, each with the way back.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use lastgood::debugger::{FoldedHit, Hit, Replay, Watchpoint};

use crate::output::debugger::{hit_json, measured};
use crate::output::json::{self, Json, json};
use crate::output::replay::{
    LACKED_DATA, abandoned, excuse, first_evidence, folded_json, fork_command, found, rerun_command,
};
use crate::ui::cache::Cached;
use crate::ui::params::Params;
use crate::ui::target::Target;

const MAX_HITS: usize = 500;
const MAX_WATCHPOINTS: usize = 64;

pub fn get(target: &Target, params: &Params) -> Result<Json> {
    let watchpoints = watchpoints(params.all("watch"))?;
    let (replay, timeline) = (replay(target, &watchpoints)?, target.timeline()?);
    let (way_back, recordings) = (WayBack::new(target, &replay)?, timeline.recordings());
    let folded = |hit: &FoldedHit| {
        let mut object = way_back.add(folded_json(&replay, hit), hit.fault_step.unwrap_or(hit.first.step), excuse(hit));
        (object["found"], object["fault_step"]) = (found(hit).into(), hit.fault_step.into());
        object
    };
    let (live, set) = (live_hits(target)?, recordings.watchpoints()?);
    let live = live.first.iter().map(|hit| way_back.of_live(hit, &set));
    // Those of the step at which the run broke, or else of the first hit.
    let step = way_back.bad.or(first_evidence(&replay).map(|hit| hit.first.step));
    let rank = replay.hits.iter().find(|hit| Some(hit.first.step) == step).map_or(0, |hit| hit.first.rank);
    let batches = step.map(|step| recordings.batches(step, rank)).transpose()?;
    let last_good = if way_back.bad == replay.first_bad_step {
        replay.last_good
    } else {
        way_back.before(way_back.bad.unwrap_or(!0))
    };
    let rerun = way_back.bad.and_then(|step| rerun_command(&target.identity.path, &replay, step));
    let unmatched = replay.unmatched_watchpoints.iter().filter_map(|id| watchpoints.get(*id as usize - 1));
    Ok(json!({
        "hits": replay.hits.iter().take(MAX_HITS).map(folded).collect::<Json>(),
        "more_hits": replay.hits.len().saturating_sub(MAX_HITS),
        "unmatched": unmatched.map(Watchpoint::to_string).collect::<Json>(),
        "first_bad_step": way_back.bad,
        "last_good": last_good,
        "fork_command": way_back.fork(last_good.filter(|_| way_back.bad.is_some())),
        "rerun_command": rerun.filter(|_| way_back.attempt.is_none()),
        "batches": batches.iter().flatten().map(json::value).collect::<Json>(),
        "live_hits": live.collect::<Json>(),
        "abandoned": earlier_hit(target, &replay, &watchpoints)?,
    }))
}

pub fn watchpoints<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Vec<Watchpoint>> {
    let mut watchpoints = Vec::new();
    for text in texts.filter(|text| !text.is_empty()) {
        ensure!(watchpoints.len() < MAX_WATCHPOINTS, "give at most {MAX_WATCHPOINTS} watchpoints");
        watchpoints.extend(Some(text.parse()?).filter(|new| !watchpoints.contains(new)));
    }
    Ok(watchpoints)
}

/// Says for a hit which checkpoint to go back to, or why there is no need.
pub struct WayBack<'a> {
    path: &'a Path,
    /// The attempt that is shown, unless it is the newest.
    attempt: Option<u32>,
    checkpoints: Vec<u64>,
    /// The first step with a fault. A watchpoint's hits on masks and on overflows that passed are none.
    bad: Option<u64>,
}

impl<'a> WayBack<'a> {
    pub fn new(target: &'a Target, replay: &Replay) -> Result<Self> {
        let timeline = target.timeline()?;
        Ok(WayBack {
            path: &target.identity.path,
            attempt: target.attempt.filter(|&id| id != target.stamp.summary.attempt),
            checkpoints: timeline.checkpoints()?.iter().map(|it| it.step).collect(),
            bad: replay.hits.iter().filter_map(|hit| hit.fault_step).chain(timeline.first_bad_step()?).min(),
        })
    }

    /// A checkpoint from after the run went wrong is no good, even if it comes before this hit.
    pub fn add(&self, mut hit: Json, step: u64, excuse: Option<&str>) -> Json {
        let good = self.before(self.bad.map_or(step, |bad| bad.min(step)));
        (hit["last_good"], hit["fork_command"], hit["excuse"]) = (good.into(), self.fork(good).into(), excuse.into());
        hit
    }

    /// Describes a hit of the trainer's own, whose watchpoint is in `set` unless it was deleted.
    pub fn of_live(&self, hit: &Hit, set: &BTreeMap<u64, Watchpoint>) -> Json {
        let mut object = self.add(hit_json(hit), hit.step, (!hit.is_evidence()).then_some(LACKED_DATA));
        object["found"] = measured(hit).into();
        object["condition"] = set.get(&hit.watchpoint).map_or("(deleted)", |it| it.condition.name()).into();
        object
    }

    fn before(&self, step: u64) -> Option<u64> {
        self.checkpoints.iter().copied().rfind(|own| *own < step)
    }

    fn fork(&self, step: Option<u64>) -> Option<String> {
        fork_command(self.path, step?, self.attempt)
    }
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
        let (LiveHits { mut first, mut reached }, recordings) =
            (old.unwrap_or_default(), target.timeline()?.recordings());
        // A dismissal takes a watchpoint's hits from the first on.
        let mut checked = HashSet::new();
        for hit in first.iter().filter(|hit| checked.insert(hit.watchpoint)) {
            if !recordings.hits(hit.step..=hit.step)?.iter().any(|it| it.watchpoint == hit.watchpoint) {
                reached = 0;
            }
        }
        // A recheck may have changed the hits of the last step.
        first.retain(|hit| hit.step < reached);
        let new = recordings.hits(reached..=u64::MAX)?;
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
