//! Formats an event's body as text and as JSON. The text is not yet escaped.

use lastgood::debugger::{Body, Command};

use crate::output::debugger::{hit_json, measured, metadata_json, metadata_text, node, on_hit, watchpoint_json};
use crate::output::json::{self, Json, json};
use crate::output::record::record_json;
use crate::output::text;

/// A command as it is typed at the prompt.
fn command_text(command: &Command) -> String {
    match command {
        Command::Run(steps) => format!("run {steps}"),
        Command::RunTo(node) => format!("run to {node}"),
        Command::Watch(watchpoint) => format!("watch {watchpoint}"),
        Command::Update(id, watchpoint) => format!("update {id} {watchpoint}"),
        Command::Unwatch(Some(id)) => format!("unwatch {id}"),
        Command::Unwatch(None) => "unwatch".into(),
        Command::Dismiss(Some(id)) => format!("dismiss {id}"),
        Command::Dismiss(None) => "dismiss".into(),
        Command::Reset(step) => format!("reset {step}"),
        one_word => format!("{one_word:?}").to_lowercase(),
    }
}

/// An event's body, in one line.
pub fn body_text(body: &Body) -> String {
    match body {
        Body::Value(value) => value.to_string(),
        Body::Command(command) => command_text(command),
        Body::Reply { to, outcome: Ok(None), .. } => format!("reply to {to}: done"),
        Body::Reply { to, outcome: Ok(Some(id)), .. } => format!("reply to {to}: set watchpoint {id}"),
        Body::Reply { to, outcome: Err(reason), .. } => format!("reply to {to}: refused: {reason}"),
        Body::Metadata(metadata) => metadata_text(metadata),
        Body::Graph(graph) => format!("graph {} of {}", graph.name, text::count(graph.nodes.len(), "node")),
        Body::Tensors(records) => {
            let names = text::abridged(records.iter().map(|record| node(&record.name, record.slot)));
            format!("{}: {names}", text::count(records.len(), "tensor"))
        }
        Body::Batch(batch) => format!("batch {batch}"),
        Body::Watchpoint { id, watchpoint: Some(it), .. } => {
            format!("watchpoint {id} is {it}; on a hit, {}", on_hit(it))
        }
        Body::Watchpoint { id, watchpoint: None, .. } => format!("watchpoint {id} is deleted"),
        Body::Hit(hit) => format!("watchpoint {} on {}: {}", hit.watchpoint, node(&hit.name, hit.slot), measured(hit)),
        Body::Recheck => "recheck: the step's earlier hits are withdrawn".into(),
        Body::Dismissal { watchpoint: Some(id), .. } => format!("the earlier hits of watchpoint {id} are dismissed"),
        Body::Dismissal { .. } => "all earlier hits are dismissed".into(),
        Body::Device(it) => format!("{} device {} on {}, {} steps", it.backend, it.device_id, it.server, it.step_count),
        other => format!("{other:?}"),
    }
}

/// An event's kind and its body as JSON. The body is an object, unless it is a value that the user stored.
pub fn body_json(body: &Body) -> (&'static str, Json) {
    match body {
        Body::Value(value) => ("value", json::value(value)),
        Body::Command(command) => ("command", json!({ "text": command_text(command) })),
        Body::Reply { to, outcome, .. } => {
            ("reply", json!({ "to": to, "watchpoint": outcome.as_ref().ok(), "error": outcome.as_ref().err() }))
        }
        Body::Metadata(metadata) => ("metadata", metadata_json(metadata)),
        Body::Graph(graph) => {
            let nodes = graph.nodes.iter().map(|it| json!({ "name": it.name, "op": it.op, "inputs": it.inputs }));
            ("graph", json!({ "name": graph.name, "nodes": nodes.collect::<Json>() }))
        }
        Body::Tensors(records) => ("tensors", json!({ "tensors": records.iter().map(record_json).collect::<Json>() })),
        Body::Batch(batch) => ("batch", json::value(batch)),
        Body::Watchpoint { id, watchpoint, .. } => ("watchpoint", watchpoint_json(*id, watchpoint.as_ref())),
        Body::Hit(hit) => ("hit", hit_json(hit)),
        Body::Recheck => ("recheck", json!({})),
        Body::Dismissal { watchpoint, .. } => ("dismissal", json!({ "watchpoint": watchpoint })),
        Body::Device(it) => {
            let device = json!({
                "server": it.server, "device_id": it.device_id, "backend": it.backend, "graphs": it.graphs,
                "step_count": it.step_count, "unordered": it.unordered,
            });
            ("device", device)
        }
        other => ("unknown", json!({ "text": format!("{other:?}") })),
    }
}
