//! Attempts, as callers see them.

use std::time::SystemTime;

use super::Difference;
use crate::format::time_from_ms;
use crate::store::Store;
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
    /// The config that the run was opened with.
    pub config: Value,
    /// How many of the earlier attempt's values it logged again, bit for bit, before any difference.
    pub repeated: u64,
    /// The first value that it did not repeat.
    pub difference: Option<Difference>,
}

impl Attempt {
    pub(crate) fn all(store: &Store) -> Result<Vec<Attempt>> {
        let attempts = store.db.read(|view| view.attempts())?.into_iter().map(|(id, record)| {
            Ok(Attempt {
                id,
                resumed_from: record.resumed_from,
                forked_from: record.forked_from.map(Into::into),
                after_crash_at: record.after_crash_at,
                started: time_from_ms(record.started_ms),
                config: Value::from_nodes(record.config)
                    .ok_or_else(|| store.db.malformed("a config is not a value"))?,
                repeated: record.repeated,
                difference: record.difference.map(Difference::from),
            })
        });
        attempts.collect()
    }
}
