//! The state of a replay or of a live trainer, and commands to them.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use lastgood::debugger::{Command, Condition, Debugger, FoldedHit, Hit, Metadata, OnHit, Replay, Watchpoint};
use serde::Deserialize;

use super::replay::{WayBack, replay, watchpoints};
use crate::output::debugger::{metadata_json, watchpoints_json};
use crate::output::json::{Json, json};
use crate::output::replay::{PASSED, excuse};
use crate::ui::grid::Grid;
use crate::ui::params::Params;
use crate::ui::replays::Seat;
use crate::ui::target::Target;

const MAX_HITS: usize = 2000;

#[derive(Deserialize)]
pub struct Order {
    pub run: String,
    pub attempt: Option<u32>,
    mode: String,
    command: String,
    steps: Option<i64>,
    node: Option<String>,
    step: Option<u64>,
    watchpoint: Option<String>,
    on_hit: Option<String>,
    id: Option<u64>,
    #[serde(default)]
    page: String,
    watch: Option<Vec<String>>,
    at: Option<u64>,
}

pub fn conditions() -> Json {
    let all = Condition::all().map(|(name, parameters)| json!({ "name": name, "parameters": parameters }));
    json!({ "conditions": all.collect::<Json>() })
}

pub fn get(target: &Target, params: &Params) -> Result<Json> {
    let watchpoints = params.has("watch").then(|| watchpoints(params.all("watch"))).transpose()?;
    let seat = Seat { page: params.text("page").unwrap_or_default().into(), watchpoints, step: params.get("at")? };
    answer(target, params.text("mode").unwrap_or("replay"), &seat, None)
}

pub fn post(target: &Target, order: &Order) -> Result<Json> {
    let watchpoints = order.watch.as_ref().map(|texts| watchpoints(texts.iter().map(String::as_str))).transpose()?;
    let seat = Seat { page: order.page.clone(), watchpoints, step: order.at };
    let amendment = match order.command.as_str() {
        "dismiss" => Command::Dismiss(order.id),
        "delete" => Command::Unwatch(order.id),
        _ => return answer(target, &order.mode, &seat, Some(order.command()?)),
    };
    target.viewer.steering.amend(target, amendment)?;
    answer(&Target::new(target.viewer, &order.run, order.attempt)?, &order.mode, &seat, None)
}

fn answer(target: &Target, mode: &str, seat: &Seat, command: Option<Command>) -> Result<Json> {
    let steering = &target.viewer.steering;
    let mut document = match mode {
        "replay" => target.viewer.replays.with(target, seat, command.as_ref(), |debugger| {
            command.clone().map_or(Ok(()), |command| obey(target, debugger, command))?;
            replay_state(target, debugger)
        })?,
        "live" => {
            command.map_or(Ok(()), |command| steering.send_live(target, command))?;
            live_state(target, &target.run()?.live_debugger())?
        }
        other => bail!("there is no mode {other}; choose from: replay, live"),
    };
    document["mode"] = mode.into();
    document["can_control"] = (mode == "replay" || steering.allowed).into();
    document["can_amend"] = steering.allowed.into();
    document["stored_watchpoints"] = watchpoints_json(&target.run()?.timeline().recordings().watchpoints()?);
    Ok(document)
}

/// A run without end, or to a node, goes on past the hits that are no faults.
fn obey(target: &Target, debugger: &mut Debugger, command: Command) -> Result<()> {
    loop {
        let before = debugger.metadata()?;
        debugger.send(command.clone())?;
        let now = debugger.metadata()?;
        if !matches!(command, Command::Run(-1) | Command::RunTo(_))
            || now.node.is_some()
            || now == before
            || is_at_end(target, &now)?
            || judged(target, debugger)?.1.iter().any(|(_, excuse)| excuse.is_none())
        {
            return Ok(());
        }
    }
}

fn is_at_end(target: &Target, at: &Metadata) -> Result<bool> {
    let last = Grid::whole(target, None)?.columns.values().next_back().map_or(0, |column| column.last);
    Ok(at.node.is_none() && at.step >= last)
}

type Excused = (Hit, Option<&'static str>);

/// The whole history under a replay's watchpoints, and the hits of its step, each with why it is no fault.
fn judged(target: &Target, debugger: &Debugger) -> Result<(Arc<Replay>, Vec<Excused>)> {
    let (hits, set) = (debugger.hits()?, debugger.watchpoints()?);
    if hits.is_empty() {
        return Ok(Default::default());
    }
    let history = replay(target, &Vec::from_iter(set.values().cloned()))?;
    let excused = |hit: Hit| {
        let number = set.range(..=hit.watchpoint).count() as u64;
        let is_same = |it: &&FoldedHit| {
            let Hit { name, slot, rank, watchpoint, step, .. } = &it.first;
            (name, *slot, *rank, *watchpoint) == (&hit.name, hit.slot, hit.rank, number)
                && (it.first.is_evidence() == hit.is_evidence() && *step <= hit.step)
        };
        let folded = || history.hits.iter().filter(is_same);
        let is_fault = folded().any(|it| it.fault_step.is_some_and(|first| first <= hit.step));
        let excuse = folded().next_back().filter(|_| !is_fault).map(|it| excuse(it).unwrap_or(PASSED));
        (hit, excuse)
    };
    let hits = hits.into_iter().take(MAX_HITS).map(excused).collect();
    Ok((history, hits))
}

fn replay_state(target: &Target, debugger: &Debugger) -> Result<Json> {
    let (at, set, (history, hits)) = (debugger.metadata()?, debugger.watchpoints()?, judged(target, debugger)?);
    let (mut document, way_back) = (metadata_json(&at), WayBack::new(target, &history)?);
    let described = |(hit, excuse): &Excused| way_back.add(way_back.of_live(hit, &set), hit.step, *excuse);
    document["hits"] = hits.iter().map(described).collect();
    document["watchpoints"] = watchpoints_json(&set);
    document["at_end"] = is_at_end(target, &at)?.into();
    Ok(document)
}

fn live_state(target: &Target, debugger: &Debugger) -> Result<Json> {
    let (mut document, set) = (metadata_json(&debugger.metadata()?), debugger.watchpoints()?);
    let hits = debugger.hits()?;
    let way_back = (!hits.is_empty()).then(|| WayBack::new(target, &Replay::default())).transpose()?;
    document["hits"] =
        hits.iter().take(MAX_HITS).filter_map(|hit| Some(way_back.as_ref()?.of_live(hit, &set))).collect();
    document["watchpoints"] = watchpoints_json(&set);
    Ok(document)
}

impl Order {
    fn command(&self) -> Result<Command> {
        Ok(match self.command.as_str() {
            "step" => Command::Run(self.steps.unwrap_or(1)),
            "run" => Command::Run(self.steps.unwrap_or(-1)),
            "run_to" => Command::RunTo(self.node.clone().context("run_to needs a node")?),
            "pause" => Command::Pause,
            "continue" => Command::Detach,
            "terminate" => Command::Terminate,
            "recheck" => Command::Recheck,
            "reset" => Command::Reset(self.step.unwrap_or(0)),
            "watch" => Command::Watch(self.watchpoint()?),
            "unwatch" => Command::Unwatch(self.id),
            other => bail!("there is no command {other}"),
        })
    }

    fn watchpoint(&self) -> Result<Watchpoint> {
        let mut watchpoint: Watchpoint = self.watchpoint.as_deref().context("watch needs a watchpoint")?.parse()?;
        watchpoint.on_hit = match self.on_hit.as_deref() {
            None | Some("warn") => OnHit::Warn,
            Some("stop") => OnHit::Stop,
            Some("pause") => OnHit::Pause,
            Some(other) => bail!("on_hit cannot be {other}; choose from: warn, stop, pause"),
        };
        Ok(watchpoint)
    }
}
