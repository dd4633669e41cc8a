//! What the demo prints: lines as it goes, or one JSON object at the end.

use std::io::{self, Write};
use std::path::Path;

use serde_json::json;

use super::compare::Comparison;
use super::data::Split;
use super::supervisor::Kill;
use super::trainer::{COMMIT_EVERY, STEPS};

pub struct Report<'a> {
    run: &'a Path,
    json: bool,
    split: Split,
    kills: Vec<Kill>,
}

impl<'a> Report<'a> {
    pub fn new(run: &'a Path, json: bool) -> Self {
        Report { run, json, split: Split::default(), kills: Vec::new() }
    }

    pub fn data(&mut self, file: Option<&Path>, split: Split) -> io::Result<()> {
        self.split = split;
        let Split { train, held_out, columns, classes } = split;
        self.say(&format!("Data: {}", file.map_or("generated".into(), shell_word)))?;
        self.say(&format!("  {train} training rows, {held_out} held out, {columns} columns, {classes} classes"))
    }

    pub fn reference(&self) -> io::Result<()> {
        self.say(&format!("Trained {STEPS} steps without interruption, with a checkpoint every {COMMIT_EVERY}."))?;
        self.say(&format!("Training again in {}, this time with kills:", shell_word(self.run)))
    }

    pub fn kill(&mut self, kill: Kill) -> io::Result<()> {
        self.kills.push(kill);
        self.say(&format!("  SIGKILL after step {:>4}, resuming from step {:>4}", kill.step, kill.checkpoint))
    }

    pub fn finish(&self, comparison: &Comparison) -> io::Result<()> {
        let Comparison { tensors, values, accuracy, differences } = comparison;
        if self.json {
            let kills = self.kills.iter().map(|kill| json!({"step": kill.step, "resumed_from": kill.checkpoint}));
            let result = json!({
                "run": self.run.to_string_lossy(),
                "identical": differences.is_empty(),
                "differences": differences,
                "held_out_accuracy": accuracy,
                "steps": STEPS,
                "kills": kills.collect::<Vec<_>>(),
                "tensors_compared": tensors,
                "values_compared": values,
                "training_rows": self.split.train,
                "held_out_rows": self.split.held_out,
                "columns": self.split.columns,
                "classes": self.split.classes,
            });
            return writeln!(io::stdout(), "{result:#}");
        }
        let (kills, run) = (self.kills.len(), shell_word(self.run));
        self.say(&format!("\nHeld-out accuracy: {:.2}%", accuracy * 100.0))?;
        self.say(&if differences.is_empty() {
            format!("Identical after {kills} kills: all {tensors} tensors and {values} logged values, bit for bit.")
        } else {
            format!("NOT identical after {kills} kills. The runs first differ in: {}.", differences.join(", "))
        })?;
        self.say("\nTry next:")?;
        for (command, rest) in [("show", ""), ("scalars", " loss"), ("events", " data"), ("verify", "")] {
            self.say(&format!("  lastgood {command} {run}{rest}"))?;
        }
        Ok(())
    }

    fn say(&self, line: &str) -> io::Result<()> {
        if self.json { Ok(()) } else { writeln!(io::stdout(), "{line}") }
    }
}

/// A path as it can be pasted into a shell, except that control characters are shown as escapes.
fn shell_word(path: &Path) -> String {
    let path = path.to_string_lossy();
    let path = if path.starts_with('-') { format!("./{path}") } else { path.into_owned() };
    if path.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c)) {
        return path;
    }
    let shown = |c: char| match c {
        '\'' => r"'\''".to_owned(),
        c if c.is_control() => c.escape_default().to_string(),
        c => c.to_string(),
    };
    format!("'{}'", path.chars().map(shown).collect::<String>())
}
