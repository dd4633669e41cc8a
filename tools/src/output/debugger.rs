//! The debugger's hits, watchpoints and state, as text and as JSON. The text is not yet escaped.

use std::collections::BTreeMap;

use lastgood::debugger::{Hit, Metadata, OnHit, Watchpoint};

use super::json::{self, Json, json};
use super::table::Table;
use super::text;

/// A tensor's name, with its output slot unless that is the first.
pub fn node(name: &str, slot: u32) -> String {
    if slot == 0 { name.into() } else { format!("{name} (slot {slot})") }
}

/// The value that a hit measured, or the reason why it has none.
pub fn measured(hit: &Hit) -> String {
    match hit.error_code.bits() {
        0 => text::or_dash(hit.value.map(text::float)),
        code => format!("error {code} ({})", hit.error_code),
    }
}

/// A hit as JSON.
pub fn hit_json(hit: &Hit) -> Json {
    json!({
        "step": hit.step, "name": hit.name, "slot": hit.slot, "rank": hit.rank, "watchpoint": hit.watchpoint,
        "value": hit.value.map(json::float), "error_code": hit.error_code.bits(), "evidence": hit.is_evidence(),
    })
}

/// What a hit makes the trainer do, in one word.
pub fn on_hit(watchpoint: &Watchpoint) -> &'static str {
    match watchpoint.on_hit {
        OnHit::Stop => "stop",
        OnHit::Pause => "pause",
        _ => "warn",
    }
}

/// A table with a row for each watchpoint.
pub fn watchpoint_table(watchpoints: &BTreeMap<u64, Watchpoint>) -> Table {
    let rows = watchpoints.iter().map(|(id, it)| [id.to_string(), on_hit(it).into(), it.to_string()]);
    Table::new(&[">ID", "ON HIT", "WATCHPOINT"], rows)
}

/// A JSON list with an object for each watchpoint.
pub fn watchpoints_json(watchpoints: &BTreeMap<u64, Watchpoint>) -> Json {
    watchpoints.iter().map(|(id, it)| watchpoint_json(*id, Some(it))).collect()
}

/// Describes a watchpoint, or gives only its id if it has been deleted.
pub fn watchpoint_json(id: u64, watchpoint: Option<&Watchpoint>) -> Json {
    json!({ "id": id, "text": watchpoint.map(Watchpoint::to_string), "on_hit": watchpoint.map(on_hit) })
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
