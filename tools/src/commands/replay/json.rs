//! Formats a replay's report as JSON.

use anyhow::Result;
use lastgood::debugger::FoldedHit;

use super::report::Report;
use crate::output::debugger;
use crate::output::json::{self, Json, json};
use crate::output::replay::folded_json;

impl Report<'_> {
    pub fn to_json(&self) -> Result<Json> {
        let lead = |hit: &FoldedHit| -> Result<Json> {
            let mut object = folded_json(&self.replay, hit);
            object["batches"] = self.batches(hit)?.iter().map(json::value).collect();
            Ok(object)
        };
        let abandoned = self.abandoned.as_ref().map(|(id, hit)| {
            let command = self.replay_command(*id);
            json!({ "attempt": id, "step": hit.first.step, "name": hit.first.name, "replay_command": command })
        });
        Ok(json!({
            "hits": self.replay.hits.iter().map(|hit| folded_json(&self.replay, hit)).collect::<Json>(),
            "first": self.first().map(lead).transpose()?,
            "first_lasting": self.first_lasting().map(lead).transpose()?,
            "first_bad_step": self.replay.first_bad_step,
            "last_good": self.replay.last_good,
            "fork_command": self.fork_command(),
            "rerun_command": self.rerun_command(),
            "watchpoints": debugger::watchpoints_json(&self.replay.watchpoints),
            "unmatched_watchpoints": self.replay.unmatched_watchpoints,
            "records": self.replay.records,
            "abandoned": abandoned,
        }))
    }
}
