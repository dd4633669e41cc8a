//! Writes to a run's history.

use std::collections::BTreeMap;

use super::Run;
use crate::catalog::StreamKind;
use crate::debugger::Stream;
use crate::history::{Media, Point, WaitingMedia};
use crate::{Result, Value, Warning};

impl Run {
    /// Logs scalars for a step. They reach the journal within a second, or with the next commit.
    ///
    /// After a resume, values of repeated steps are compared with the old ones. The values are also judged by the
    /// watchpoints that name them, and by those for overflow. It never pauses: see [`Run::pause_due`].
    pub fn log<N: AsRef<str>>(&self, step: u64, values: impl AsRef<[(N, f64)]>) -> Result<()> {
        self.core.history.log(step, values.as_ref(), false)?;
        self.core.trainer.judge_scalars(step, values.as_ref())
    }

    /// As [`Run::log`], for timings and other values that need not repeat.
    pub fn log_gauges<N: AsRef<str>>(&self, step: u64, values: impl AsRef<[(N, f64)]>) -> Result<()> {
        self.core.history.log(step, values.as_ref(), true)
    }

    /// Logs a text, an image or the like for a step. It follows the timeline as a scalar does, and the last one wins.
    pub fn log_media(&self, step: u64, name: &str, media: Media) -> Result<()> {
        self.core.history.log_media(step, name, media.0)
    }

    /// Stores imported scalars, media and settings in one write, and then gives the warnings.
    pub(crate) fn add_history(
        &self,
        (scalars, media): (&BTreeMap<String, Vec<Point>>, Vec<WaitingMedia>),
        settings: Option<Value>,
        warnings: impl Iterator<Item = Warning>,
    ) -> Result<()> {
        let batch = settings.map(|it| self.core.history.add_to_config(it)).transpose()?.unwrap_or_default();
        self.core.history.import(scalars, media, batch)?;
        warnings.for_each(|warning| self.core.warnings.push(warning));
        Ok(())
    }

    /// One of the debugger's streams.
    pub fn stream(&self, kind: StreamKind) -> Stream {
        Stream::new(self.core.history.clone(), kind)
    }

    /// Opens the next epoch of every stream, for every rank.
    pub fn clean_streams(&self) -> Result<()> {
        for stream in StreamKind::ALL.iter().map(|kind| self.stream(*kind)) {
            stream.clean()?;
            for rank in stream.ranks()?.into_iter().filter(|&rank| rank != 0) {
                stream.rank(rank).clean()?;
            }
        }
        Ok(())
    }

    /// Makes the history so far durable now, without a checkpoint. Another rank than 0 only passes it on to rank 0.
    pub fn flush(&self) -> Result<()> {
        self.core.store.db.check_open()?;
        self.core.history.pass_relayed()?;
        self.core.store.db.flush()
    }
}
