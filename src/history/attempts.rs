//! Attempts, as callers see them.

use std::time::SystemTime;

use super::{Difference, History};
use crate::format::records::Node;
use crate::format::time_from_ms;
use crate::store::{Batch, Store};
use crate::{Result, Value};

/// One stretch of training. Each resume starts a new one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// Its number, from 1.
    pub id: u32,
    /// The step that it resumed from, if it began with a resume.
    pub resumed_from: Option<u64>,
    /// The path of the run that was forked, if it began with a fork.
    pub forked_from: Option<std::path::PathBuf>,
    /// The step that the trainer before it had reached, if that one was killed or failed.
    pub after_crash_at: Option<u64>,
    /// When it began.
    pub started: SystemTime,
    /// The config that the run was opened with, and the hyperparameters that were logged or imported.
    pub config: Value,
    /// How many of the earlier attempt's values it logged again, bit for bit, before any difference.
    pub repeated: u64,
    /// The first value that it did not repeat.
    pub difference: Option<Difference>,
    /// What its process said of itself: see [`Options::environment`](crate::Options::environment).
    pub environment: Value,
}

/// The note with the settings that were given after the opening, as TensorBoard's hparams are.
const ADDED_CONFIG: &str = "config";

fn noted(store: &Store, name: &str) -> Result<Value> {
    let value = store.db.read(|view| view.note(name))?.map_or(Some(Value::None), Value::from_nodes);
    value.ok_or_else(|| store.db.malformed("a note is not a value"))
}

fn environment_note(attempt: u32) -> String {
    format!("environment/{attempt}")
}

/// The entries of both maps, where those of `over` win. Any other config stays as it is.
fn merged(over: Value, under: &Value) -> Value {
    match (over, under) {
        (Value::None, _) => under.clone(),
        (Value::Map(mut own), Value::Map(more)) => {
            let new = Vec::from_iter(more.iter().filter(|(key, _)| own.iter().all(|(it, _)| it != key)).cloned());
            own.extend(new);
            Value::Map(own)
        }
        (other, _) => other,
    }
}

impl History {
    /// Puts this process's environment in the batch that begins an attempt, and says how it differs from an earlier one's.
    pub(super) fn note_environment(&self, id: u32, earlier: Option<u32>, batch: &mut Batch) -> Result<Vec<String>> {
        let Some(own) = self.environment.get() else { return Ok(Vec::new()) };
        batch.put_note(&environment_note(id), own.to_nodes()?);
        let earlier = earlier.map(|attempt| noted(&self.store, &environment_note(attempt))).transpose()?;
        Ok(earlier.filter(|it| *it != Value::None).map(|it| it.changes_to(own)).unwrap_or_default())
    }

    /// The change that adds settings to the config of every attempt. Those given at its opening win.
    pub fn add_to_config(&self, settings: Value) -> Result<Batch> {
        let mut batch = Batch::default();
        batch.put_note(ADDED_CONFIG, merged(settings, &noted(&self.store, ADDED_CONFIG)?).to_nodes()?);
        Ok(batch)
    }
}

impl Attempt {
    pub(crate) fn all(store: &Store) -> Result<Vec<Attempt>> {
        let added = noted(store, ADDED_CONFIG)?;
        let attempts = store.db.read(|view| view.attempts())?.into_iter().map(|(id, record)| {
            Ok(Attempt {
                id,
                resumed_from: record.resumed_from,
                forked_from: record.forked_from.map(Into::into),
                after_crash_at: record.after_crash_at,
                started: time_from_ms(record.started_ms),
                config: merged(config_of(store, record.config)?, &added),
                environment: noted(store, &environment_note(id))?,
                repeated: record.repeated,
                difference: record.difference.map(Difference::from),
            })
        });
        attempts.collect()
    }

    /// The config that the last attempt was opened with.
    pub(crate) fn last_config(store: &Store) -> Result<Option<Value>> {
        store.db.read(|view| view.last_attempt())?.map(|(_, record)| config_of(store, record.config)).transpose()
    }
}

fn config_of(store: &Store, nodes: Vec<Node>) -> Result<Value> {
    Value::from_nodes(nodes).ok_or_else(|| store.db.malformed("a config is not a value"))
}
