//! What a run's files cost, beside the bytes that it was given.

use std::collections::HashMap;
use std::path::Path;

use lastgood::{Run, State, TensorView};

use crate::support::*;

fn bytes_of(path: &Path) -> usize {
    files(path).values().map(Vec::len).sum()
}

fn layers(bytes: &[u8]) -> State<'_> {
    let put = |state, (index, part)| State::put(state, format!("layers.{index}.weight"), TensorView::vector(part));
    bytes.chunks(4000).enumerate().fold(State::new(), put)
}

#[test]
fn bookkeeping_is_under_a_tenth_of_small_tensors() {
    let (_folder, path) = place();
    let run = Run::open(&path).unwrap();
    (1..=30).for_each(|step| run.commit(step, layers(&noise(step, 300 * 4000))).unwrap());
    run.close().unwrap();
    assert!(bytes_of(&path) < 30 * 300 * 4400, "{}", bytes_of(&path));
}

#[test]
fn unchanged_tensors_add_almost_nothing_even_after_a_restart() {
    let ((_folder, path), mut bytes) = (place(), noise(0, 3000 * 4000));
    Run::open(&path).unwrap().commit(1, layers(&bytes)).unwrap();
    let size = || pack_bytes(&path) + path.join("journal").metadata().unwrap().len();
    for step in 2..5 {
        let (before, run) = (size(), Run::open(&path).unwrap());
        bytes[0] += 1;
        run.commit(step, layers(&bytes)).unwrap();
        assert!(size() - before < 4000 + 3000 * 6, "{}", size() - before);
    }
}

#[test]
fn a_logged_float_takes_at_most_twelve_bytes() {
    for (names, steps_to_a_flush) in [(1, u64::MAX), (1, 200), (5000, u64::MAX), (5000, 1)] {
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let (run, mut rng) = (Run::open(folder.path()).unwrap(), fastrand::Rng::with_seed(1));
        let mut values = Vec::from_iter((0..names).map(|index| (format!("grad_norm/layers.{index}.weight"), 0.0)));
        for step in 1..=1_000_000 / names {
            values.iter_mut().for_each(|(_, value)| *value = rng.f32().into());
            run.log(step, &values).unwrap();
            if step % steps_to_a_flush == 0 {
                run.flush().unwrap();
            }
        }
        run.close().unwrap();
        assert!(bytes_of(folder.path()) <= 12_000_000, "{names} names take {}", bytes_of(folder.path()));
        let read = Run::open_readonly(folder.path()).unwrap().scalars(&values[0].0).unwrap();
        assert_eq!((read.values.len() as u64, read.values.last()), (1_000_000 / names, Some(&values[0].1)));
    }
}

/// So that it can be linked by a fork, or uploaded.
#[test]
fn a_pack_never_changes_once_it_is_committed() {
    let ((_folder, path), mut seen) = (place(), HashMap::new());
    let mut look = || {
        for (pack, bytes) in packs(&path).into_iter().filter_map(|it| Some((it.clone(), std::fs::read(it).ok()?))) {
            assert!(*seen.entry(pack).or_insert(bytes.clone()) == bytes);
        }
    };
    let run = keeping(&path, last(2));
    for step in 1..=6 {
        let values = noise(step, 9000);
        run.record(step, [lastgood::debugger::Recording::new("x", TensorView::vector(&values)).values(true)]).unwrap();
        run.flush().unwrap();
        look();
        commit_with_frozen(&run, step);
        look();
    }
    run.close().unwrap();
    look();
}
