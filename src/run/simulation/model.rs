//! What a run should hold, and the check of a recovered run against that.

use crate::pages::Page;
use crate::{ErrorKind, Media, Run, State, TensorView};

pub const KEEP_LAST: usize = 3;

/// A timeline's checkpoints: each step, with the number of the operation that committed it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    pub history: Vec<(u64, u64)>,
    /// The steps that retention may not have removed.
    pub kept: Vec<u64>,
    /// The operation that last wrote the data set, and the one that last imported scalars.
    pub dataset: Option<u64>,
    pub imported: Option<u64>,
}

impl Model {
    pub fn commit(&self, step: u64, version: u64) -> Model {
        let mut next = self.rewind(step - 1);
        next.history.push((step, version));
        next.kept.push(step);
        next.kept.drain(..next.kept.len().saturating_sub(KEEP_LAST));
        next
    }

    pub fn rewind(&self, step: u64) -> Model {
        let mut next = self.clone();
        next.history.retain(|(own, _)| *own <= step);
        next.kept.retain(|own| *own <= step);
        next
    }

    pub fn newest(&self) -> u64 {
        self.history.last().map_or(0, |(step, _)| *step)
    }
}

/// Tensors that change at different rates, so that chunks are shared and packs get compacted.
pub fn tensors(version: u64) -> [Vec<u8>; 4] {
    [(version, 3000), (version / 7, 900), (0, 700), (version, 20)].map(|(seed, len)| {
        let mut bytes = vec![0; len];
        fastrand::Rng::with_seed(seed << 16 | len as u64).fill(&mut bytes);
        bytes
    })
}

/// What a rank commits in the place of `version`. It has some tensors in common with rank 0's.
pub fn rank_version(version: u64, rank: u32) -> u64 {
    version + 1000 * u64::from(rank)
}

/// Logs a scalar and a text, which any checkpoint of this step must come with.
pub fn log(run: &Run, step: u64) -> crate::Result<()> {
    run.log_media(step, "step", Media::new(Media::TEXT, vec![step as u8; 400]))?;
    run.log(step, [("step", step as f64)])
}

pub fn page(version: u64) -> Page {
    let mut page = Page::new();
    (0..100).for_each(|row| page.push_row([(row, version as f32)]));
    page
}

pub fn state(version: u64, tensors: &[Vec<u8>]) -> State<'_> {
    let state = State::new().set("version", version as i64);
    tensors
        .iter()
        .enumerate()
        .fold(state, |state, (name, bytes)| state.put(name.to_string(), TensorView::vector(bytes)))
}

/// Each checkpoint's step and version.
fn checkpoints(run: &Run) -> crate::Result<Option<Vec<(u64, u64)>>> {
    let mut found = Vec::new();
    for info in run.timeline().checkpoints()? {
        let version = run.load(info.step)?.value("version")?.as_int().unwrap_or(-1) as u64;
        for rank in 0..info.world_size {
            let checkpoint = run.timeline().rank(rank).load(info.step)?;
            let stored = checkpoint.tensors().map(|(_, it)| it.to_bytes()).collect::<crate::Result<Vec<_>>>()?;
            if stored != tensors(rank_version(version, rank)) {
                return Ok(None);
            }
        }
        found.push((info.step, version));
    }
    Ok(Some(found))
}

/// The version that all of some values are, if there are any. It is 0 if they differ, or some are missing.
fn version_of(values: Vec<f64>, count: usize) -> Option<u64> {
    values.first().map(|&first| if values == vec![first; count] { first as u64 } else { 0 })
}

fn unless_absent<T: Default>(outcome: crate::Result<T>) -> crate::Result<T> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

/// Reads everything, and returns which of the `possible` timelines the run has.
pub fn identify(run: &Run, possible: &[Model]) -> Result<Model, String> {
    let read = || -> crate::Result<_> {
        let (mut rows, mut imported) = (Vec::new(), Vec::new());
        for name in run.dataset_names()? {
            for page in run.dataset(&name)?.pages() {
                rows.extend(page?.view().entries.iter().map(|entry| f64::from(entry.value)));
            }
        }
        for name in run.timeline().scalar_names()?.iter().filter(|name| name.starts_with("imported")) {
            imported.extend(run.scalars(name)?.values);
        }
        let mut logged = unless_absent(run.scalars("step"))?.steps;
        let media = unless_absent(run.timeline().media("step", 0..=u64::MAX))?;
        logged.retain(|step| media.iter().any(|(own, it)| own == step && it.bytes() == [*step as u8; 400]));
        Ok((checkpoints(run)?, logged, (version_of(rows, 100), version_of(imported, 20))))
    };
    let (found, logged, others) = read().map_err(|error| error.to_string())?;
    let found = found.ok_or("a checkpoint has wrong bytes")?;
    let fits = |model: &&Model| {
        found.last() == model.history.last()
            && found.iter().all(|checkpoint| model.history.contains(checkpoint))
            && model.kept.iter().all(|step| found.iter().any(|(own, _)| own == step))
            && model.history.iter().all(|(step, _)| logged.contains(step))
            && others == (model.dataset, model.imported)
    };
    let fitting = possible.iter().find(fits).cloned();
    fitting.ok_or_else(|| format!("found {found:?}, scalars {logged:?} and {others:?}, not any of {possible:?}"))
}
