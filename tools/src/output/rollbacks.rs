//! What a guard has done, as the Python package notes it in the run.

use anyhow::Result;
use lastgood::Run;
use lastgood::debugger::Attempt;

use super::json::{self, Json, json};

/// Each has `step`, `to_step`, `cause`, `fault` and the batches `skipped`.
pub fn read(run: &Run) -> Result<Vec<Json>> {
    let noted = run.note("rollbacks")?.as_ref().map(json::value).unwrap_or_default();
    let attempts = run.attempts()?;
    let is_own =
        |it: &&Json| is_on_lineage(&attempts, it["attempt"].as_u64().unwrap_or(0), it["step"].as_u64().unwrap_or(0));
    let shown = |it: &Json| {
        json!({
            "step": it["step"], "to_step": it["to_step"], "cause": it["cause"], "fault": it["fault"],
            "skipped": it["skipped"],
        })
    };
    Ok(noted.as_array().into_iter().flatten().filter(is_own).map(shown).collect())
}

/// Whether what befell an attempt at a step is a part of this run, and not of a parent beyond the fork.
pub fn is_on_lineage(attempts: &[Attempt], attempt: u64, step: u64) -> bool {
    let mut forks = attempts.iter().filter(|it| it.forked_from.is_some() && u64::from(it.id) > attempt);
    forks.all(|fork| step <= fork.resumed_from.unwrap_or(0))
}

pub fn outcome(rollback: &Json) -> String {
    match rollback["skipped"].as_array().map_or(0, Vec::len) {
        0 if rollback["cause"] == "transient" => "transient".into(),
        0 => "it came again; nothing was skipped".into(),
        1 => "data; skipped 1 batch".into(),
        count => format!("data; skipped {count} batches"),
    }
}
