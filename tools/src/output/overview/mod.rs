//! A run's attempts, checkpoints, sessions, counters and data sets.

mod json;
mod text;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use lastgood::debugger::{Attempt, Watchpoint};
use lastgood::memory::{Counter, Usage};
use lastgood::mirror::MirrorStatus;
use lastgood::pages::Dataset;
use lastgood::session::Space;
use lastgood::{CheckpointInfo, Error, ErrorKind, Run, Summary, Value};

use crate::choice;

pub struct Overview {
    path: PathBuf,
    summary: Summary,
    non_finite_from: Option<u64>,
    disk_bytes: u64,
    mirror: Option<MirrorStatus>,
    pub config: Value,
    pub attempts: Vec<Attempt>,
    checkpoints: Vec<CheckpointInfo>,
    last_good: Option<u64>,
    rollbacks: Vec<super::json::Json>,
    watchpoints: BTreeMap<u64, Watchpoint>,
    sessions: Vec<(u64, Space)>,
    counters: Vec<(Counter, Usage)>,
    pub datasets: Vec<Dataset>,
}

impl Overview {
    /// `attempt` chooses the timeline that the config, the checkpoints and the watchpoints are from.
    pub fn read(run: &Run, path: PathBuf, attempt: Option<u32>) -> Result<Self> {
        let mut sessions = Vec::new();
        for id in [0].into_iter().chain(run.sessions().live()?) {
            let session = if id == 0 { Ok(run.sessions().base()) } else { run.sessions().get(id) };
            match session.and_then(|session| session.space()) {
                // The run is live, and the session ended after it was listed.
                Err(Error::UnknownSession { .. }) => {}
                // The rest of the run is most wanted when a part of it is damaged.
                Err(error) if error.kind() == ErrorKind::Damage => super::note("warning", format_args!("{error}")),
                space => sessions.push((id, space?)),
            }
        }
        let (attempts, timeline) = (run.attempts()?, choice::timeline(run, attempt)?);
        let last = attempts.iter().rfind(|it| attempt.is_none_or(|id| id == it.id));
        Ok(Overview {
            config: last.map(|attempt| attempt.config.clone()).unwrap_or_default(),
            attempts,
            checkpoints: timeline.checkpoints()?,
            last_good: timeline.last_good()?,
            non_finite_from: timeline.non_finite_from()?,
            rollbacks: super::rollbacks::read(run)?,
            watchpoints: timeline.recordings().watchpoints()?,
            summary: Summary::read(&path)?,
            sessions,
            counters: run.counters()?.all(),
            datasets: run.dataset_names()?.iter().map(|name| run.dataset(name)).collect::<Result<_, _>>()?,
            disk_bytes: disk_bytes(&path),
            mirror: run.mirror()?,
            path,
        })
    }

    /// How many ranks committed the newest checkpoint.
    fn world_size(&self) -> Option<u32> {
        self.checkpoints.last().map(|checkpoint| checkpoint.world_size)
    }
}

/// How far a mirror lags, in words.
fn lag(mirror: &MirrorStatus) -> String {
    if mirror.complete && mirror.step >= mirror.local_step {
        return "up to date".into();
    }
    let steps = mirror.local_step.saturating_sub(mirror.step);
    let lag =
        if steps == 0 { "behind".into() } else { format!("{} behind", super::text::count(steps as usize, "step")) };
    match mirror.waiting_bytes {
        0 => lag,
        bytes => format!("{lag}, with {} to upload", super::text::bytes(bytes)),
    }
}

/// The total size of a folder's files. Files that a writer removes during the scan are skipped.
fn disk_bytes(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => disk_bytes(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
