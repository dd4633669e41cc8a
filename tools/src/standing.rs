//! What a list of runs says of each. `ls`, the viewer and Python all take it from here.

use std::path::Path;

use lastgood::debugger::{Phase, ScalarSummary};
use lastgood::{Error, ErrorKind, Result, Run, Status, Summary, Value, Warning};

use crate::output::json::{self, Json, json};
use crate::output::text;

/// It takes opening the run, but reading none of its tensors and hardly any of its scalars.
#[derive(Clone)]
pub struct Standing {
    pub(crate) summary: Summary,
    pub(crate) paused: bool,
    pub(crate) non_finite_from: Option<u64>,
    /// What is known to be damaged, though the run opens.
    pub(crate) damage: Option<String>,
    /// That of the last attempt.
    pub config: Value,
    /// Those of rank 0.
    pub scalars: Vec<ScalarSummary>,
}

impl Standing {
    pub(crate) fn read(path: &Path, summary: Summary) -> Result<Self> {
        let run = Run::open_readonly(path)?;
        let (timeline, is_live) = (run.timeline(), matches!(summary.status, Status::Live { .. }));
        let config = run.attempts()?.pop().map(|attempt| attempt.config).unwrap_or_default();
        let mut it = Standing { summary, paused: false, non_finite_from: None, damage: None, config, scalars: vec![] };
        let mut look = || {
            it.paused = is_live && run.live_debugger().metadata()?.phase == Phase::Waiting;
            (it.non_finite_from, it.scalars) = (timeline.non_finite_from()?, timeline.scalar_summaries()?);
            // It warns of the checkpoints that have lost a pack.
            timeline.last_good()
        };
        let is_damage =
            |it: &&Warning| matches!(it, Warning::SkippedCheckpoint { .. } | Warning::SkippedScalars { .. });
        it.damage = match look() {
            Err(error) if error.kind() == ErrorKind::Damage => Some(error.to_string()),
            outcome => outcome.map(|_| run.take_warnings().iter().find(is_damage).map(Warning::to_string))?,
        };
        Ok(it)
    }

    pub(crate) fn status(&self) -> String {
        let status = match (&self.damage, text::status(self.summary.status)) {
            (Some(_), _) => "damaged".into(),
            (None, status) if self.paused => status.replace("live", "paused"),
            (None, status) => status,
        };
        text::with_nan(status, self.non_finite_from)
    }

    /// Without the config and the scalars.
    pub fn brief_json(&self, path: &Path) -> Json {
        let mut document = json::summary(path, &self.summary);
        (document["paused"], document["non_finite_from"]) = (self.paused.into(), self.non_finite_from.into());
        if let Some(damage) = &self.damage {
            (document["status"], document["error"]) = ("damaged".into(), damage.as_str().into());
        }
        document
    }

    pub(crate) fn to_json(&self, path: &Path) -> Json {
        let mut document = self.brief_json(path);
        let scalar = |it: &ScalarSummary| {
            let [last, min, max] = [it.last, it.min, it.max].map(json::float);
            (it.name.clone(), json!({ "step": it.step, "last": last, "min": min, "max": max }))
        };
        (document["config"], document["scalars"]) =
            (json::value(&self.config), self.scalars.iter().map(scalar).collect());
        document
    }
}

/// The status of a run that cannot be opened.
pub fn fault(error: &Error) -> &'static str {
    if error.kind() == ErrorKind::Damage { "damaged" } else { "unreadable" }
}

/// What a list says of a run that cannot be opened.
pub fn fault_json(path: &Path, error: &Error) -> Json {
    json!({ "path": path.to_string_lossy(), "status": fault(error), "error": error.to_string() })
}
