//! The debugger's hits, watchpoints and events, as text and as JSON. The text is not yet escaped.

use std::collections::BTreeMap;

use lastgood::debugger::{Body, Command, Hit, Metadata, OnHit, TensorRecord, Watchpoint};

use super::json::{self, Json, json};
use super::table::Table;
use super::text;

/// A tensor's name, with its slot unless that is the first.
pub fn node(name: &str, slot: u32) -> String {
    if slot == 0 { name.into() } else { format!("{name} (slot {slot})") }
}

/// What a hit measured, or why it could not.
pub fn measured(hit: &Hit) -> String {
    match hit.error.0 {
        0 => text::or_dash(hit.value.map(text::float)),
        code => format!("error {code} ({})", hit.error),
    }
}

/// A hit as JSON.
pub fn hit_json(hit: &Hit) -> Json {
    json!({
        "step": hit.step, "name": hit.name, "slot": hit.slot, "rank": hit.rank, "watchpoint": hit.watchpoint,
        "value": hit.value.map(json::float), "error": hit.error.0,
    })
}

fn on_hit(watchpoint: &Watchpoint) -> &'static str {
    match watchpoint.on_hit {
        OnHit::Stop => "stop",
        OnHit::Pause => "pause",
        _ => "warn",
    }
}

/// A row for each watchpoint.
pub fn watchpoint_table(watchpoints: &BTreeMap<u64, Watchpoint>) -> Table {
    let rows = watchpoints.iter().map(|(id, it)| [id.to_string(), on_hit(it).into(), it.to_string()]);
    Table::new(&[">ID", "ON HIT", "WATCHPOINT"], rows)
}

/// A list with an object for each watchpoint.
pub fn watchpoints_json(watchpoints: &BTreeMap<u64, Watchpoint>) -> Json {
    watchpoints.iter().map(|(id, it)| watchpoint_json(*id, Some(it))).collect()
}

fn watchpoint_json(id: u64, watchpoint: Option<&Watchpoint>) -> Json {
    json!({ "id": id, "watchpoint": watchpoint.map(Watchpoint::to_string), "on_hit": watchpoint.map(on_hit) })
}

/// The debugger's state in a few words.
pub fn metadata_text(metadata: &Metadata) -> String {
    let node = metadata.node.as_ref().map_or_else(String::new, |node| format!(", after {node}"));
    format!("{} at step {}{node}", metadata.phase, metadata.step)
}

/// The debugger's state as JSON.
pub fn metadata_json(it: &Metadata) -> Json {
    json!({ "state": it.phase.to_string(), "step": it.step, "node": it.node, "backend": it.backend, "recheck": it.recheck })
}

/// A tensor's record as JSON.
pub fn record_json(record: &TensorRecord) -> Json {
    let stats = &record.stats;
    json!({
        "name": record.name, "slot": record.slot, "rank": record.rank, "op": record.op,
        "dtype": record.dtype.to_string(), "shape": record.shape, "hash": format!("{:032x}", record.hash),
        "overflowed": record.overflowed, "has_values": record.has_values(),
        "stats": {
            "count": stats.count, "nan": stats.nan, "pos_inf": stats.pos_inf, "neg_inf": stats.neg_inf,
            "zero": stats.zero, "negative": stats.negative, "positive": stats.positive,
            "min": json::float(stats.min), "max": json::float(stats.max),
            "mean": json::float(stats.mean), "abs_mean": json::float(stats.abs_mean),
        },
    })
}

/// A command as it is typed at the prompt.
fn command_text(command: &Command) -> String {
    match command {
        Command::Run(steps) => format!("run {steps}"),
        Command::RunTo(node) => format!("run to {node}"),
        Command::Watch(watchpoint) => format!("watch {watchpoint}"),
        Command::Update(id, watchpoint) => format!("update {id} {watchpoint}"),
        Command::Unwatch(Some(id)) => format!("unwatch {id}"),
        Command::Unwatch(None) => "unwatch".into(),
        Command::Reset(step) => format!("reset {step}"),
        one_word => format!("{one_word:?}").to_lowercase(),
    }
}

/// What an event says, in one line.
pub fn body_text(body: &Body) -> String {
    match body {
        Body::Value(value) => value.to_string(),
        Body::Command(command) => command_text(command),
        Body::Reply { to, outcome: Ok(None) } => format!("reply to {to}: done"),
        Body::Reply { to, outcome: Ok(Some(id)) } => format!("reply to {to}: set watchpoint {id}"),
        Body::Reply { to, outcome: Err(reason) } => format!("reply to {to}: refused: {reason}"),
        Body::Metadata(metadata) => metadata_text(metadata),
        Body::Graph(graph) => format!("graph {} of {}", graph.name, text::count(graph.nodes.len(), "node")),
        Body::Tensors(records) => {
            let names = text::abridged(records.iter().map(|record| node(&record.name, record.slot)));
            format!("{}: {names}", text::count(records.len(), "tensor"))
        }
        Body::Batch(batch) => format!("batch {batch}"),
        Body::Watchpoint { id, watchpoint: Some(it) } => format!("watchpoint {id} is {it}; on a hit, {}", on_hit(it)),
        Body::Watchpoint { id, watchpoint: None } => format!("watchpoint {id} is deleted"),
        Body::Hit(hit) => format!("watchpoint {} on {}: {}", hit.watchpoint, node(&hit.name, hit.slot), measured(hit)),
        Body::Recheck => "recheck: the step's earlier hits are withdrawn".into(),
        Body::Device(it) => format!("{} device {} on {}, {} steps", it.backend, it.device_id, it.server, it.steps),
        other => format!("{other:?}"),
    }
}

/// What an event says. Plain data stands as it is; any other body is an object with one key, its kind.
pub fn body_json(body: &Body) -> Json {
    match body {
        Body::Value(value) => json::value(value),
        Body::Command(command) => json!({ "command": command_text(command) }),
        Body::Reply { to, outcome } => {
            json!({ "reply": { "to": to, "watchpoint": outcome.as_ref().ok(), "refusal": outcome.as_ref().err() } })
        }
        Body::Metadata(metadata) => json!({ "metadata": metadata_json(metadata) }),
        Body::Graph(graph) => {
            let nodes = graph.nodes.iter().map(|it| json!({ "name": it.name, "op": it.op, "inputs": it.inputs }));
            json!({ "graph": { "name": graph.name, "nodes": nodes.collect::<Json>() } })
        }
        Body::Tensors(records) => json!({ "tensors": records.iter().map(record_json).collect::<Json>() }),
        Body::Batch(batch) => json!({ "batch": json::value(batch) }),
        Body::Watchpoint { id, watchpoint } => json!({ "watchpoint": watchpoint_json(*id, watchpoint.as_ref()) }),
        Body::Hit(hit) => json!({ "hit": hit_json(hit) }),
        Body::Recheck => json!({ "recheck": true }),
        Body::Device(it) => json!({ "device": {
            "server": it.server, "device_id": it.device_id, "backend": it.backend, "graphs": it.graphs,
            "steps": it.steps, "unordered": it.unordered,
        } }),
        other => format!("{other:?}").into(),
    }
}
