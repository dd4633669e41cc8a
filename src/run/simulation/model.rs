//! What a run should hold, and the check of a recovered run against that.

use crate::{Run, State, TensorView};

pub const KEEP_LAST: usize = 3;

/// A timeline's checkpoints: each step, with the number of the operation that committed it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    pub history: Vec<(u64, u64)>,
    /// The steps that retention may not have removed.
    pub kept: Vec<u64>,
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

pub fn state(version: u64, tensors: &[Vec<u8>]) -> State<'_> {
    let state = State::new().set("version", version as i64);
    tensors
        .iter()
        .enumerate()
        .fold(state, |state, (name, bytes)| state.put(name.to_string(), TensorView::vector(bytes)))
}

/// Reads everything, and returns which of the `possible` timelines the run has.
pub fn identify(run: &Run, possible: &[Model]) -> Result<Model, String> {
    let read = || -> crate::Result<_> {
        let mut found = Vec::new();
        for step in run.steps()? {
            let checkpoint = run.load(step)?;
            let version = checkpoint.value("version")?.as_int().unwrap_or(-1) as u64;
            let stored =
                checkpoint.tensors().map(|(_, tensor)| tensor.to_bytes()).collect::<crate::Result<Vec<_>>>()?;
            found.push(((step, version), stored == tensors(version)));
        }
        Ok((found, run.scalars("step").map(|series| series.steps).unwrap_or_default()))
    };
    let (found, logged) = read().map_err(|error| error.to_string())?;
    if let Some(((step, _), _)) = found.iter().find(|(_, right)| !right) {
        return Err(format!("step {step} has wrong bytes"));
    }
    let found: Vec<_> = found.into_iter().map(|(checkpoint, _)| checkpoint).collect();
    let fits = |model: &&Model| {
        found.last() == model.history.last()
            && found.iter().all(|checkpoint| model.history.contains(checkpoint))
            && model.kept.iter().all(|step| found.iter().any(|(own, _)| own == step))
            && model.history.iter().all(|(step, _)| logged.contains(step))
    };
    possible
        .iter()
        .find(fits)
        .cloned()
        .ok_or_else(|| format!("found {found:?} and scalars {logged:?}, not any of {possible:?}"))
}
