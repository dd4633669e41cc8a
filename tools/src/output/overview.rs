//! A run's attempts, checkpoints, sessions, counters and data sets, as text and as JSON.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use lastgood::debugger::{Attempt, Watchpoint};
use lastgood::memory::{Counter, Usage};
use lastgood::pages::Dataset;
use lastgood::session::Space;
use lastgood::{CheckpointInfo, Error, Run, Summary, Value};

use super::json::{self, Json, json};
use super::table::Table;
use super::{debugger, text};

pub struct Overview {
    path: PathBuf,
    summary: Summary,
    disk_bytes: u64,
    config: Value,
    pub attempts: Vec<Attempt>,
    checkpoints: Vec<CheckpointInfo>,
    last_good: Option<u64>,
    watchpoints: BTreeMap<u64, Watchpoint>,
    sessions: Vec<(u64, Space)>,
    counters: Vec<(Counter, Usage)>,
    pub datasets: Vec<Dataset>,
}

impl Overview {
    pub fn read(run: &Run, path: PathBuf) -> Result<Self> {
        let mut sessions = vec![(0, run.sessions().base().space()?)];
        for id in run.sessions().live()? {
            match run.sessions().get(id).and_then(|session| session.space()) {
                // A live run has ended it meanwhile.
                Err(Error::UnknownSession { .. }) => {}
                space => sessions.push((id, space?)),
            }
        }
        let attempts = run.attempts()?;
        Ok(Overview {
            config: attempts.last().map(|attempt| attempt.config.clone()).unwrap_or_default(),
            attempts,
            checkpoints: run.timeline().checkpoints()?,
            last_good: run.timeline().last_good()?,
            watchpoints: run.timeline().recordings().watchpoints()?,
            summary: Summary::read(&path)?,
            sessions,
            counters: run.counters()?.all(),
            datasets: run.dataset_names()?.iter().map(|name| run.dataset(name)).collect::<Result<_, _>>()?,
            disk_bytes: disk_bytes(&path),
            path,
        })
    }

    pub fn to_json(&self) -> Json {
        let attempts = self.attempts.iter().map(|attempt| {
            let difference = attempt.difference.as_ref().map(|it| {
                json!({ "step": it.step, "name": it.name, "before": json::float(it.before), "now": json::float(it.now),
"rank": it.rank })
            });
            json!({
                "id": attempt.id,
                "started": json::time(attempt.started),
                "resumed_from": attempt.resumed_from,
                "forked_from": attempt.forked_from.as_ref().map(|path| path.to_string_lossy()),
                "repeated": attempt.repeated,
                "difference": difference,
                "config": json::value(&attempt.config),
            })
        });
        let checkpoints = (self.checkpoints.iter()).map(|it| {
            json!({ "step": it.step, "attempt": it.attempt, "time": json::time(it.time), "bytes": it.bytes,
"host_memory": it.host_memory, "device_memory": it.device_memory, "world_size": it.world_size })
        });
        let sessions = self.sessions.iter().map(|(id, space)| {
            let total = space.total();
            json!({ "id": id, "variables": total.entries, "bytes": total.bytes, "stashed": space.stash().len() })
        });
        let counters = (self.counters.iter())
            .map(|(name, it)| json!({ "name": name.to_string(), "used": it.used, "peak": it.peak, "limit": it.limit }));

        let mut document = json::summary(&self.path, &self.summary);
        document["disk_bytes"] = self.disk_bytes.into();
        document["config"] = json::value(&self.config);
        document["attempts"] = attempts.collect();
        document["checkpoints"] = checkpoints.collect();
        document["last_good"] = self.last_good.into();
        document["watchpoints"] = debugger::watchpoints_json(&self.watchpoints);
        document["sessions"] = sessions.collect();
        document["counters"] = counters.collect();
        document["datasets"] = self.datasets.iter().map(json::dataset).collect();
        document
    }

    pub fn to_text(&self, all: bool) -> String {
        let fit = |table: Table| if all { table } else { table.abridged() };
        let sections = [
            ("Config".into(), self.config_table()),
            (format!("Attempts ({})", self.attempts.len()), fit(self.attempt_table())),
            (format!("Checkpoints ({})", self.checkpoints.len()), fit(self.checkpoint_table())),
            ("Watchpoints".into(), debugger::watchpoint_table(&self.watchpoints)),
            ("Sessions".into(), self.session_table()),
            ("Counters".into(), self.counter_table()),
            ("Data sets".into(), self.dataset_table()),
        ];
        let sections = sections.iter().filter(|(_, table)| !table.is_empty());
        sections.fold(self.facts().to_string(), |page, (title, table)| {
            format!("{page}\n\n{}\n  {}", console::style(title).bold(), table.to_string().replace('\n', "\n  "))
        })
    }

    fn facts(&self) -> Table {
        let facts = [
            ("Run", self.path.display().to_string()),
            ("Status", text::status(self.summary.status)),
            ("Step", self.summary.step.to_string()),
            ("Checkpoint", text::or_dash(self.summary.checkpoint)),
            ("Last good", text::or_dash(self.last_good)),
            ("Updated", text::time(self.summary.updated)),
            ("On disk", text::bytes(self.disk_bytes)),
        ];
        // The parent comes first, then its own parent, and so on.
        let lineage = self.attempts.iter().rev().filter_map(|attempt| {
            let (parent, step) = (attempt.forked_from.as_ref()?, attempt.resumed_from?);
            Some(("Forked from", format!("{} at step {step}", parent.display())))
        });
        Table::new(&[], facts.into_iter().chain(lineage).map(|(label, fact)| [label.into(), fact]))
    }

    fn config_table(&self) -> Table {
        let label = |key: &Value| key.as_text().map_or_else(|| key.to_string(), String::from);
        match &self.config {
            Value::None | Value::Map(_) => {
                Table::new(&[], self.config.entries().iter().map(|(key, value)| [label(key), value.to_string()]))
            }
            other => Table::new(&[], [[other.to_string()]]),
        }
    }

    fn attempt_table(&self) -> Table {
        let rows = self.attempts.iter().map(|attempt| {
            [
                attempt.id.to_string(),
                text::time(attempt.started),
                text::or_dash(attempt.resumed_from),
                attempt.repeated.to_string(),
                text::or_dash(attempt.difference.as_ref()),
            ]
        });
        Table::new(&[">ATTEMPT", "STARTED", ">FROM STEP", ">VALUES REPEATED", "DIFFERENCE"], rows)
    }

    fn checkpoint_table(&self) -> Table {
        let rows = (self.checkpoints.iter()).map(|it| {
            [
                it.step.to_string(),
                it.attempt.to_string(),
                text::time(it.time),
                text::bytes(it.bytes),
                text::bytes(it.host_memory),
                text::bytes(it.device_memory),
            ]
        });
        Table::new(&[">STEP", ">ATTEMPT", "COMMITTED", ">SIZE", ">HOST MEMORY", ">DEVICE MEMORY"], rows)
    }

    fn session_table(&self) -> Table {
        let rows = self.sessions.iter().map(|(id, space)| {
            let (name, total) = (if *id == 0 { "base".into() } else { id.to_string() }, space.total());
            [name, total.entries.to_string(), text::bytes(total.bytes), space.stash().len().to_string()]
        });
        Table::new(&["SESSION", ">VARIABLES", ">SIZE", ">STASHED"], rows)
    }

    fn counter_table(&self) -> Table {
        let rows = self.counters.iter().map(|(name, it)| {
            [name.to_string(), text::bytes(it.used), text::bytes(it.peak), text::or_dash(it.limit.map(text::bytes))]
        });
        Table::new(&["COUNTER", ">USED", ">PEAK", ">LIMIT"], rows)
    }

    fn dataset_table(&self) -> Table {
        let rows = self.datasets.iter().map(|dataset| {
            let pages = dataset.page_infos();
            [
                dataset.name().into(),
                dataset.rows().to_string(),
                dataset.columns().to_string(),
                dataset.entries().to_string(),
                pages.len().to_string(),
                text::bytes(pages.iter().map(|page| page.bytes).sum()),
            ]
        });
        Table::new(&["NAME", ">ROWS", ">COLUMNS", ">ENTRIES", ">PAGES", ">SIZE"], rows)
    }
}

/// The size of a folder's files. Those that a writer removes meanwhile count for nothing.
fn disk_bytes(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => disk_bytes(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
