//! A committing process is killed at random moments.

use std::time::{Duration, Instant};

use lastgood::Run;

use crate::support::{assert_holds, assert_whole, loss, place, weights};
use crate::trainer::Trainer;

const RUNS: u64 = 4;
const KILLS_PER_RUN: u64 = 25;

#[test]
fn each_of_100_kills_leaves_the_last_acknowledged_commit_or_the_next() {
    std::thread::scope(|scope| {
        for seed in 0..RUNS {
            scope.spawn(move || kill_repeatedly(seed));
        }
    });
}

fn kill_repeatedly(seed: u64) {
    let (_folder, path) = place();
    let (mut random, mut durable) = (fastrand::Rng::with_seed(seed), 0);
    // Delays are fractions of how long a phase last took, so they fall inside it on any machine.
    let mut phases = [Duration::from_millis(10); 4];
    for kill in 0..KILLS_PER_RUN {
        let mut trainer = Trainer::start(&path);
        // With no commit to wait for, the kill falls in the creation, the recovery or the resume.
        let commits = if kill == 0 { 0 } else { random.usize(..phases.len()) };
        for phase in &mut phases[..commits] {
            let started = Instant::now();
            trainer.next_commit();
            *phase = started.elapsed();
        }
        std::thread::sleep(phases[commits.min(1)].mul_f64(random.f64()));
        let acknowledged = trainer.kill().max(durable);

        // A reader leaves the recovery to the next trainer, which may be killed in it.
        let created = path.join("FORMAT").exists();
        let run = if created && random.bool() { Run::open_readonly(&path) } else { Run::open(&path) }.unwrap();
        let steps = run.steps().unwrap();
        durable = steps.len() as u64;
        assert_eq!(steps, Vec::from_iter(1..=durable));
        assert!(
            (acknowledged..=acknowledged + 1).contains(&durable),
            "seed {seed}, kill {kill}: step {acknowledged} was acknowledged, and the run has {durable}"
        );
        if durable > 0 {
            assert_holds(&run.load(durable).unwrap(), durable, &weights(durable));
            let logged = run.timeline().scalars_in("loss", 0..=durable).unwrap();
            assert_eq!(logged.steps, steps);
            assert_eq!(logged.values, Vec::from_iter((1..=durable).map(loss)));
        }
        assert_whole(&path);
    }
    assert!(durable > 0);
}
