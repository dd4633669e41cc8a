//! Readers of a run that is being committed to, pruned and compacted.

use std::os::unix::fs::MetadataExt;

use lastgood::{Error, Run, TensorView, Which};

use crate::support::*;

const GENERATIONS: usize = 3;

#[test]
fn readers_see_only_whole_commits() {
    let (_folder, path) = place();
    let run = keeping(&path, last(1));
    // Each commit shares a tensor with the one before, so that each compacts a pack.
    let shared = |step: u64| noise(1000 + step, 5000);
    let commit = |step| {
        let (weights, old, new) = (weights(step), shared(step - 1), shared(step));
        run.log(step, [("loss", loss(step))]).unwrap();
        let state = state(step, &weights).put("old", TensorView::vector(&old)).put("new", TensorView::vector(&new));
        run.commit(step, state).unwrap();
    };
    commit(1);
    let until_generations_passed = |poll: &mut dyn FnMut()| {
        let journal = || path.join("journal").metadata().unwrap().ino();
        for _ in 0..GENERATIONS {
            let generation = journal();
            while journal() == generation {
                poll();
            }
        }
    };
    let follow = || {
        let (reader, mut seen) = (Run::open_readonly(&path).unwrap(), 0);
        until_generations_passed(&mut || {
            let checkpoint = reader.load(Which::Newest).unwrap();
            let step = checkpoint.step();
            assert!(step >= std::mem::replace(&mut seen, step));
            assert_eq!(checkpoint.value("step").unwrap().as_int(), Some(step as i64));
            for (name, expected) in [("weights", weights(step)), ("new", shared(step))] {
                match checkpoint.tensor(name).unwrap().to_bytes() {
                    Ok(bytes) => assert!(bytes == expected, "{name} of step {step}"),
                    Err(Error::Removed { .. }) => assert!(!reader.steps().unwrap().contains(&step)),
                    Err(error) => panic!("{error}"),
                }
            }
            assert_eq!(reader.timeline().scalars_in("loss", 0..=step).unwrap().steps, Vec::from_iter(1..=step));
        });
    };
    while_training(commit, || {
        std::thread::scope(|scope| {
            scope.spawn(follow);
            until_generations_passed(&mut || assert_whole(&path));
        });
    });
    assert!(run.take_warnings().is_empty());
}
