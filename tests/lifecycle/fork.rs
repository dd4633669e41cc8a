//! Forks: what they inherit, what they share, and what a kill leaves.

use std::time::Instant;

use lastgood::debugger::Recording;
use lastgood::{Error, Run, Sharing, TensorView, Which};

use crate::process::{Process, given_path};
use crate::support::*;

#[test]
fn a_fork_at_any_checkpoint_links_its_packs_and_trains_on() {
    let (folder, path) = trained(3);
    let parent = Run::open_readonly(&path).unwrap();
    for step in 1..=3 {
        let target = folder.path().join("forks/child");
        assert_eq!(parent.fork(&target, step).unwrap(), step);
        assert_eq!(link_counts(&target), vec![2; step as usize]);
        let fork = Run::open(&target).unwrap();
        assert_trained(&fork, step);
        let origin = fork.attempts().unwrap().pop().unwrap();
        assert_eq!((origin.forked_from, origin.resumed_from), (Some(path.clone()), Some(step)));
        assert_eq!(fork.resume(Which::Newest).unwrap().unwrap().step(), step);
        train(&fork, step + 1..=5);
        assert_trained(&fork, 5);
        fork.close().unwrap();
        std::fs::remove_dir_all(target).unwrap();
    }
    assert_trained(&parent, 3);
}

#[test]
fn a_fork_has_the_history_and_the_data_and_outlives_its_parent() {
    for (sharing, links) in [(Sharing::Link, 2), (Sharing::Copy, 1)] {
        let (folder, path) = place();
        let (parent, target) = (Run::open(&path).unwrap(), folder.path().join("child"));
        let entries = write_dataset(&parent, 1.0);
        parent.set_topology(None).unwrap();
        for step in 1..=4 {
            parent.record(step, [Recording::new("x", TensorView::vector(&[step as f32; 5000])).values(true)]).unwrap();
            train(&parent, [step]);
        }
        parent.timeline().fork(&target, 2, sharing).unwrap();
        assert!(link_counts(&target).iter().all(|&count| count == links));
        let topology = parent.topology().unwrap();
        parent.close().unwrap();
        std::fs::remove_dir_all(&path).unwrap();

        assert_whole(&target);
        let fork = Run::open(&target).unwrap();
        assert_trained(&fork, 2);
        assert_eq!(read_dataset(&fork), entries);
        assert_eq!(fork.topology().unwrap().universe(), topology.universe());
        let recordings = fork.timeline().recordings();
        assert_eq!(recordings.steps().unwrap(), [1, 2]);
        let values = recordings.values(&recordings.at(2).unwrap()[0]).unwrap().unwrap();
        assert!(values.to_vec::<f32>().unwrap() == [2.0; 5000]);
    }
}

#[test]
fn either_attempt_can_be_forked() {
    let (folder, path) = place();
    let (run, old, new) = (Run::open(&path).unwrap(), folder.path().join("old"), folder.path().join("new"));
    with_abandoned_attempt(&run);
    run.timeline_of(1).unwrap().fork(&old, 4, Sharing::Link).unwrap();
    assert_trained(&Run::open(old).unwrap(), 4);
    run.fork(&new, Which::Newest).unwrap();
    assert_packed(&new, 3 * PACKED);
    let fork = Run::open(new).unwrap();
    assert_holds(&fork.load(Which::Newest).unwrap(), 3, &weights(103));
    assert_eq!(fork.scalars("loss").unwrap().values, [1.0, 0.5, 7.0]);
}

#[test]
fn a_live_run_is_forked_under_its_retention() {
    let (folder, path) = place();
    let run = keeping(&path, last(2));
    train(&run, [1]);
    let reader = Run::open_readonly(&path).unwrap();
    let forks = || {
        for round in 0..8 {
            let target = folder.path().join(round.to_string());
            let (parent, sharing) = ([&reader, &run][round % 2], [Sharing::Link, Sharing::Copy][round / 2 % 2]);
            let step = parent.timeline().fork(&target, Which::Newest, sharing).unwrap();
            let fork = Run::open_readonly(&target).unwrap();
            assert_holds(&fork.load(Which::Newest).unwrap(), step, &weights(step));
            assert_eq!(fork.scalars("loss").unwrap().steps, Vec::from_iter(1..=step));
            assert_whole(&target);
        }
    };
    while_training(|step| train(&run, [step]), forks);
}

#[test]
fn an_occupied_target_or_a_missing_step_is_refused_and_leaves_nothing() {
    let (folder, path) = trained(1);
    let (run, file) = (Run::open_readonly(&path).unwrap(), folder.path().join("file"));
    std::fs::write(&file, "notes").unwrap();
    let before = files(folder.path());
    for target in [&path, folder.path(), &file] {
        assert!(matches!(run.fork(target, 1), Err(Error::Invalid(text)) if text.contains("new or empty folder")));
    }
    let empty = folder.path().join("empty");
    assert!(matches!(run.fork(&empty, 2), Err(Error::Unknown { .. })));
    assert!(files(folder.path()) == before);
    std::fs::create_dir(&empty).unwrap();
    assert_eq!(run.fork(&empty, 1).unwrap(), 1);
}

#[test]
#[ignore = "the body of the process that another test starts"]
fn forker() {
    let Some(path) = given_path() else { return };
    let run = Run::open_readonly(&path).unwrap();
    println!("forking");
    run.fork(path.with_file_name("child"), Which::Newest).unwrap();
    println!("forked");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

#[test]
fn a_killed_fork_leaves_a_whole_run_or_none() {
    let (folder, path) = trained(4);
    let (parent, target) = (Run::open_readonly(&path).unwrap(), folder.path().join("child"));
    let (mut duration, mut interrupted) = (None, 0);
    for round in (0..12).rev() {
        let mut forker = Process::start("fork::forker", &path);
        forker.wait_for("forking");
        let started = Instant::now();
        match duration {
            Some(duration) => std::thread::sleep(duration * round / 10),
            None => forker.wait_for("forked"),
        }
        duration.get_or_insert(started.elapsed());
        forker.kill();
        if !target.exists() {
            interrupted += 1;
            parent.fork(&target, Which::Newest).unwrap();
        }
        assert_trained(&Run::open_readonly(&target).unwrap(), 4);
        std::fs::remove_dir_all(&target).unwrap();
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1, "a draft was left");
    }
    assert!(interrupted > 0);
}
