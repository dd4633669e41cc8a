//! Formats a run's overview as tables.

use lastgood::Value;

use super::Overview;
use crate::output::table::Table;
use crate::output::{dataset_bytes, debugger, rollbacks, text};

impl Overview {
    pub fn to_text(&self, all: bool) -> String {
        let fit = |table: Table| if all { table } else { table.abridged() };
        let sections = [
            ("Config".into(), self.config_table()),
            (format!("Attempts ({})", self.attempts.len()), fit(self.attempt_table())),
            (format!("Checkpoints ({})", self.checkpoints.len()), fit(self.checkpoint_table())),
            (format!("Rollbacks ({})", self.rollbacks.len()), fit(self.rollback_table())),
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
            ("Status", text::with_nan(text::status(self.summary.status), self.non_finite_from)),
            ("Step", self.summary.step.to_string()),
            ("Checkpoint", text::or_dash(self.summary.checkpoint)),
            ("Last good", text::or_dash(self.last_good)),
            ("World size", text::or_dash(self.world_size())),
            ("Updated", text::time(self.summary.updated)),
        ];
        let disk = (!crate::location::is_url(&self.path)).then(|| ("On disk", text::bytes(self.disk_bytes)));
        let mirror = self.mirror.iter().flat_map(|it| {
            let facts = [
                ("Mirror", it.url.clone()),
                ("Mirror's checkpoint", text::or_dash(it.checkpoint)),
                ("Mirror's lag", super::lag(it)),
                ("Mirror updated", text::or_dash(it.updated.map(text::time))),
            ];
            facts.into_iter().chain(it.failure.clone().map(|cause| ("Mirror's failure", cause)))
        });
        // The parent comes first, then its own parent, and so on.
        let lineage = self.attempts.iter().rev().filter_map(|attempt| {
            let (parent, step) = (attempt.forked_from.as_ref()?, attempt.resumed_from?);
            Some(("Forked from", format!("{} at step {step}", parent.display())))
        });
        Table::new(
            &[],
            facts.into_iter().chain(disk).chain(mirror).chain(lineage).map(|(label, fact)| [label.into(), fact]),
        )
    }

    fn rollback_table(&self) -> Table {
        let rows = self.rollbacks.iter().map(|it| {
            let fault = it["fault"].as_str().unwrap_or_default();
            [it["step"].to_string(), it["to_step"].to_string(), fault.into(), rollbacks::outcome(it)]
        });
        Table::new(&[">STEP", ">BACK TO", "FAULT", "CAUSE"], rows)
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
                text::or_dash(attempt.after_crash_at),
                text::or_dash(attempt.resumed_from),
                attempt.repeated.to_string(),
                text::or_dash(attempt.difference.as_ref()),
            ]
        });
        Table::new(&[">ATTEMPT", "STARTED", ">AFTER CRASH AT", ">FROM STEP", ">VALUES REPEATED", "DIFFERENCE"], rows)
    }

    fn checkpoint_table(&self) -> Table {
        let rows = (self.checkpoints.iter()).map(|it| {
            [
                it.step.to_string(),
                it.attempt.to_string(),
                it.world_size.to_string(),
                text::time(it.time),
                text::bytes(it.bytes),
                text::bytes(it.host_memory_bytes),
                text::bytes(it.device_memory_bytes),
            ]
        });
        Table::new(&[">STEP", ">ATTEMPT", ">RANKS", "COMMITTED", ">SIZE", ">HOST MEMORY", ">DEVICE MEMORY"], rows)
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
            [
                name.to_string(),
                text::bytes(it.used_bytes),
                text::bytes(it.peak_bytes),
                text::or_dash(it.limit_bytes.map(text::bytes)),
            ]
        });
        Table::new(&["COUNTER", ">USED", ">PEAK", ">LIMIT"], rows)
    }

    fn dataset_table(&self) -> Table {
        let rows = self.datasets.iter().map(|dataset| {
            [
                dataset.name().into(),
                dataset.rows().to_string(),
                dataset.columns().to_string(),
                dataset.entries().to_string(),
                dataset.page_infos().len().to_string(),
                text::bytes(dataset_bytes(dataset)),
            ]
        });
        Table::new(&["NAME", ">ROWS", ">COLUMNS", ">ENTRIES", ">PAGES", ">SIZE"], rows)
    }
}
