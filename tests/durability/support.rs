//! Runs whose contents follow from the step, and ways to inspect and damage their files.

use std::path::{Path, PathBuf};

use lastgood::{Checkpoint, Run, State, TensorView, Value};
use tempfile::TempDir;

#[path = "../common/files.rs"]
mod files;
pub use files::{assert_whole, edit, files};

/// A folder that is removed when dropped, and a path in it where nothing is yet.
pub fn place() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    (folder, path)
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Large enough to go to a pack.
pub fn weights(step: u64) -> Vec<u8> {
    noise(step, 40_000)
}

/// A large tensor, a small one and a plain value.
pub fn state(step: u64, weights: &[u8]) -> State<'_> {
    State::new()
        .put("weights", TensorView::vector(weights))
        .put("bias", TensorView::vector(&weights[..2000]))
        .set("step", Value::Int(step as i64))
}

pub fn loss(step: u64) -> f64 {
    1.0 / step as f64
}

pub fn train(run: &Run, steps: impl IntoIterator<Item = u64>) {
    for step in steps {
        run.log(step, [("loss", loss(step))]).unwrap();
        run.commit(step, state(step, &weights(step))).unwrap();
    }
}

/// A closed run with checkpoints from step 1 to `last`.
pub fn trained(last: u64) -> (TempDir, PathBuf) {
    let (folder, path) = place();
    let run = Run::open(&path).unwrap();
    train(&run, 1..=last);
    run.close().unwrap();
    (folder, path)
}

#[track_caller]
pub fn assert_holds(checkpoint: &Checkpoint, step: u64, weights: &[u8]) {
    assert_eq!(checkpoint.step(), step);
    assert_eq!(checkpoint.value("step").unwrap().as_int(), Some(step as i64));
    assert!(checkpoint.tensor("weights").unwrap().to_bytes().unwrap() == weights, "weights of step {step}");
    assert!(checkpoint.tensor("bias").unwrap().to_bytes().unwrap() == weights[..2000], "bias of step {step}");
}

/// Asserts that the run holds exactly what [`train`] wrote from step 1 to `last`.
#[track_caller]
pub fn assert_trained(run: &Run, last: u64) {
    assert_eq!(run.steps().unwrap(), Vec::from_iter(1..=last));
    assert_eq!(run.scalars("loss").unwrap().values, Vec::from_iter((1..=last).map(loss)));
    for step in 1..=last {
        assert_holds(&run.load(step).unwrap(), step, &weights(step));
    }
}

/// Asserts that the packs hold this many bytes of tensors, and besides those only their manifests.
#[track_caller]
pub fn assert_packed(run: &Path, tensor_bytes: u64) {
    let sizes = Vec::from_iter(files(&run.join("packs")).values().map(|pack| pack.len() as u64));
    let expected = tensor_bytes..=tensor_bytes + 1000 * sizes.len() as u64;
    assert!(expected.contains(&sizes.iter().sum()), "packs of {sizes:?} bytes, for {tensor_bytes} of tensors");
}

/// Flips a bit in the pack that starts with `bytes`, and returns that pack.
pub fn damage_pack(run: &Path, bytes: &[u8]) -> PathBuf {
    let (pack, _) = files(&run.join("packs")).into_iter().find(|(_, held)| held.starts_with(bytes)).unwrap();
    edit(&pack, |held| held[bytes.len() / 2] ^= 1);
    pack
}
