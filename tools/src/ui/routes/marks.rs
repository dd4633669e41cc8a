//! What happened along a curve: checkpoints, resumes, rollbacks, the fork, hits and crashes.

use std::collections::HashSet;

use anyhow::Result;
use lastgood::Status;
use lastgood::debugger::Hit;

use super::replay::{live_hits, replay};
use crate::output::debugger::node;
use crate::output::json::{Json, json};
use crate::output::replay::found;
use crate::output::rollbacks;
use crate::ui::params::Params;
use crate::ui::target::Target;

const MAX_HITS: usize = 200;

pub fn get(target: &Target, _: &Params) -> Result<Json> {
    let (timeline, summary) = (target.timeline()?, target.stamp.summary);
    let mark = |kind: &str, step: u64, label: String, attempt: u32| json!({ "kind": kind, "step": step, "label": label, "attempt": attempt });
    let checkpoints = timeline.checkpoints()?.into_iter();
    let mut marks: Vec<_> =
        checkpoints.map(|it| mark("checkpoint", it.step, "Checkpoint".into(), it.attempt)).collect();

    let (last_steps, attempts) = (timeline.last_steps()?, target.run()?.attempts()?);
    for attempt in &attempts {
        let is_own = |step: &u64| rollbacks::is_on_lineage(&attempts, u64::from(attempt.id) - 1, *step);
        if let Some(step) = attempt.after_crash_at.filter(|step| last_steps.contains_key(&attempt.id) && is_own(step)) {
            marks.push(mark("crash", step, "Crashed".into(), attempt.id - 1));
        }
        let on_timeline = |step: &u64| last_steps.get(&attempt.id).is_some_and(|last| step <= last);
        let Some(step) = attempt.resumed_from.filter(on_timeline) else { continue };
        marks.push(match &attempt.forked_from {
            Some(parent) => {
                let parent = target.viewer.folder.name(parent).unwrap_or_else(|| parent.display().to_string());
                mark("fork", step, format!("Forked from {parent}"), attempt.id)
            }
            None => mark("resume", step, format!("Resumed as attempt {}", attempt.id), attempt.id),
        });
    }

    for rollback in rollbacks::read(target.run()?)? {
        let label = format!("Rolled back to step {}: {}", rollback["to_step"], rollbacks::outcome(&rollback));
        marks.extend(rollback["step"].as_u64().map(|step| mark("rollback", step, label, summary.attempt)));
    }

    let watchpoints = timeline.recordings().watchpoints()?;
    let hit = |hit: &Hit, what: &str, scalar: bool| {
        let label = format!("{}: {what}", node(&hit.name, hit.slot));
        json!({ "kind": "hit", "step": hit.step, "label": label, "name": hit.name, "slot": hit.slot, "rank": hit.rank, "scalar": scalar })
    };
    let mut hits = Vec::new();
    // A healthy run is spared the replay.
    if timeline.first_bad_step()?.is_some() {
        let replay = replay(target, &[])?;
        let mut ranks = HashSet::new();
        let firsts = replay.hits.iter().filter(|it| it.lasting && ranks.insert(it.first.rank)).take(MAX_HITS);
        hits.extend(firsts.map(|it| hit(&it.first, &found(it), it.scalar)));
    }
    for live in live_hits(target)?.first.iter().filter(|it| it.is_evidence()).take(MAX_HITS - hits.len()) {
        let new = hit(
            live,
            watchpoints.get(&live.watchpoint).map_or("a deleted watchpoint", |it| it.condition.name()),
            false,
        );
        if hits.iter().all(|old| ["step", "name", "slot", "rank"].iter().any(|key| old[key] != new[key])) {
            hits.push(new);
        }
    }
    marks.extend(hits);

    if summary.status == Status::Crashed && target.attempt.is_none_or(|id| id == summary.attempt) {
        marks.push(mark("crash", summary.step, "Crashed".into(), summary.attempt));
    }
    marks.sort_by_key(|mark| mark["step"].as_u64());
    Ok(json!({ "marks": marks }))
}
