//! What the demo prints: lines as it goes, or one JSON object at the end.

use std::path::Path;

use anyhow::Result;

use super::compare::Comparison;
use super::data::Split;
use super::supervisor::Kill;
use super::trainer::{COMMIT_EVERY, Job, STEPS};
use crate::output;
use crate::output::json::{self, json};
use crate::output::text::{escape, quote_path};

pub struct Report<'a> {
    job: &'a Job,
    json: bool,
    split: Split,
    kills: Vec<Kill>,
}

impl<'a> Report<'a> {
    pub fn new(job: &'a Job, json: bool) -> Self {
        Report { job, json, split: Split::default(), kills: Vec::new() }
    }

    pub fn data(&mut self, file: Option<&Path>, split: Split) -> Result<()> {
        self.split = split;
        let Split { train, held_out, columns, classes } = split;
        self.say(&format!("Data: {}", file.map_or("generated".into(), quote_path)))?;
        self.say(&format!("  {train} training rows, {held_out} held out, {columns} columns, {classes} classes"))
    }

    pub fn reference(&self) -> Result<()> {
        self.say(&format!("Trained {STEPS} steps without interruption, with a checkpoint every {COMMIT_EVERY}."))?;
        let mirror = self.job.mirror.as_deref().map(|url| format!(" and {}", quote_path(url))).unwrap_or_default();
        self.say(&format!("Training again in {}{mirror}, this time with kills:", quote_path(&self.job.path)))
    }

    pub fn kill(&mut self, kill: Kill) -> Result<()> {
        self.kills.push(kill);
        let loss = if self.job.mirror.is_some() { ", folder deleted" } else { "" };
        self.say(&format!("  SIGKILL after step {:>4}{loss}, resuming from step {:>4}", kill.step, kill.checkpoint))
    }

    pub fn finish(&self, comparison: &Comparison) -> Result<()> {
        let Comparison { tensors, values, accuracy, differences } = comparison;
        if self.json {
            let kills = self.kills.iter().map(|kill| json!({"step": kill.step, "resumed_from": kill.checkpoint}));
            let result = json!({
                "path": self.job.path.to_string_lossy(),
                "mirror": self.job.mirror.as_ref().map(|url| url.to_string_lossy()),
                "identical": differences.is_empty(),
                "differences": differences,
                "held_out_accuracy": accuracy,
                "step_count": STEPS,
                "kills": kills.collect::<Vec<_>>(),
                "tensor_count": tensors,
                "value_count": values,
                "training_rows": self.split.train,
                "held_out_rows": self.split.held_out,
                "columns": self.split.columns,
                "classes": self.split.classes,
            });
            return json::print(&result).map(drop);
        }
        let (kills, run) = (self.kills.len(), quote_path(self.job.mirror.as_ref().unwrap_or(&self.job.path)));
        self.say("")?;
        self.say(&format!("Held-out accuracy: {:.2}%", accuracy * 100.0))?;
        self.say(&if differences.is_empty() {
            format!("Identical after {kills} kills: all {tensors} tensors and {values} logged values, bit for bit.")
        } else {
            format!("NOT identical after {kills} kills. The runs first differ in: {}.", differences.join(", "))
        })?;
        self.say("")?;
        self.say("Try next:")?;
        for (command, rest) in [("show", ""), ("scalars", " loss"), ("events", " data"), ("verify", "")] {
            self.say(&format!("  lastgood {command} {run}{rest}"))?;
        }
        Ok(())
    }

    fn say(&self, line: &str) -> Result<()> {
        if self.json { Ok(()) } else { output::print(escape(line)).map(drop) }
    }
}
