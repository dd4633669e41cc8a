//! Formats a run's overview as JSON.

use super::Overview;
use crate::output::debugger;
use crate::output::json::{self, Json, json};

impl Overview {
    pub fn to_json(&self) -> Json {
        let attempts = self.attempts.iter().map(|attempt| {
            let difference = attempt.difference.as_ref().map(|it| {
                json!({
                    "step": it.step, "name": it.name, "before": json::float(it.before), "now": json::float(it.now),
                    "rank": it.rank,
                })
            });
            json!({
                "id": attempt.id,
                "started": json::time(attempt.started),
                "resumed_from": attempt.resumed_from,
                "forked_from": attempt.forked_from.as_ref().map(|path| path.to_string_lossy()),
                "after_crash_at": attempt.after_crash_at,
                "repeated": attempt.repeated,
                "difference": difference,
                "config": json::value(&attempt.config),
                "environment": json::value(&attempt.environment),
            })
        });
        let checkpoints = (self.checkpoints.iter()).map(|it| {
            json!({
                "step": it.step, "attempt": it.attempt, "time": json::time(it.time), "bytes": it.bytes,
                "host_memory_bytes": it.host_memory_bytes, "device_memory_bytes": it.device_memory_bytes,
                "world_size": it.world_size,
            })
        });
        let sessions = self.sessions.iter().map(|(id, space)| {
            let total = space.total();
            json!({ "id": id, "variables": total.entries, "bytes": total.bytes, "stashed": space.stash().len() })
        });
        let counters = (self.counters.iter()).map(|(name, it)| {
            json!({ "name": name.to_string(), "used_bytes": it.used_bytes, "peak_bytes": it.peak_bytes, "limit_bytes": it.limit_bytes })
        });

        let mut document = json::summary(&self.path, &self.summary);
        document["disk_bytes"] = self.disk_bytes.into();
        document["mirror"] = Json::from(self.mirror.as_ref().map(|it| {
            json!({
                "url": it.url, "checkpoint": it.checkpoint, "step": it.step, "local_step": it.local_step,
                "complete": it.complete, "waiting_bytes": it.waiting_bytes, "lag": super::lag(it),
                "updated": it.updated.map(json::time), "failure": it.failure,
            })
        }));
        document["world_size"] = self.world_size().into();
        document["config"] = json::value(&self.config);
        document["attempts"] = attempts.collect();
        document["checkpoints"] = checkpoints.collect();
        document["last_good"] = self.last_good.into();
        document["non_finite_from"] = self.non_finite_from.into();
        document["rollbacks"] = self.rollbacks.clone().into();
        document["watchpoints"] = debugger::watchpoints_json(&self.watchpoints);
        document["sessions"] = sessions.collect();
        document["counters"] = counters.collect();
        document["datasets"] = self.datasets.iter().map(json::dataset).collect();
        document
    }
}
