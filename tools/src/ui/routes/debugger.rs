//! The state of a replay or of a live trainer, and commands to them.

use anyhow::{Context, Result, bail};
use lastgood::debugger::{Command, Condition, Debugger, OnHit, Watchpoint};
use serde::Deserialize;

use crate::output::debugger::{hit_json, measured, metadata_json, watchpoints_json};
use crate::output::json::{Json, json};
use crate::ui::params::Params;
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
}

pub fn conditions() -> Json {
    let all = Condition::all().map(|(name, parameters)| json!({ "name": name, "parameters": parameters }));
    json!({ "conditions": all.collect::<Json>() })
}

pub fn get(target: &Target, params: &Params) -> Result<Json> {
    answer(target, params.text("mode").unwrap_or("replay"), None)
}

pub fn post(target: &Target, order: &Order) -> Result<Json> {
    answer(target, &order.mode, Some(order.command()?))
}

fn answer(target: &Target, mode: &str, command: Option<Command>) -> Result<Json> {
    let steering = &target.viewer.steering;
    let mut document = match mode {
        "replay" => steering.replay(target, command, state)?,
        "live" => {
            command.map_or(Ok(()), |command| steering.send_live(target, command))?;
            state(&target.run()?.live_debugger())?
        }
        other => bail!("there is no mode {other}; choose from: replay, live"),
    };
    document["mode"] = mode.into();
    document["can_control"] = (mode == "replay" || steering.allowed).into();
    Ok(document)
}

fn state(debugger: &Debugger) -> Result<Json> {
    let mut document = metadata_json(&debugger.metadata()?);
    let hits = debugger.hits()?.into_iter().take(MAX_HITS).map(|hit| {
        let mut object = hit_json(&hit);
        object["found"] = measured(&hit).into();
        object
    });
    document["hits"] = hits.collect();
    document["watchpoints"] = watchpoints_json(&debugger.watchpoints()?);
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
