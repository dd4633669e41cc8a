//! What a guard has done, as the Python package notes it in the run.

use anyhow::Result;
use lastgood::Run;

use super::json::{self, Json, json};

/// Each has `step`, `to_step`, `cause`, `reason` and the batches `skipped`.
pub fn read(run: &Run) -> Result<Vec<Json>> {
    let noted = run.note("rollbacks")?.as_ref().map(json::value).unwrap_or_default();
    let shown = |it: &Json| {
        json!({
            "step": it["step"], "to_step": it["to_step"], "cause": it["cause"], "reason": it["reason"],
            "skipped": it["skipped"],
        })
    };
    Ok(noted.as_array().into_iter().flatten().map(shown).collect())
}

pub fn outcome(rollback: &Json) -> String {
    match rollback["skipped"].as_array().map_or(0, Vec::len) {
        0 => "transient".into(),
        1 => "data; skipped 1 batch".into(),
        count => format!("data; skipped {count} batches"),
    }
}
