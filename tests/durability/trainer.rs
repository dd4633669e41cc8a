//! A trainer in a process of its own: this test binary, started again.

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use lastgood::{Run, Which};

use crate::support::{loss, state, weights};

const RUN: &str = "LASTGOOD_TEST_TRAINER_RUN";
const SIGKILL: i32 = 9;

/// Commits until it is killed, or until nobody reads what it prints.
#[test]
#[ignore = "the body of the process that other tests start"]
fn process() {
    let Some(path) = std::env::var_os(RUN) else { return };
    println!("\nreached 0");
    let run = Run::open(path).unwrap();
    let done = run.resume(Which::Newest).unwrap().map_or(0, |checkpoint| checkpoint.step());
    for step in done + 1.. {
        let mut weights = weights(step);
        run.log(step, [("loss", loss(step))]).unwrap();
        if step % 2 == 0 {
            run.commit(step, state(step, &weights)).unwrap();
        } else {
            let pending = run.commit_async(step, state(step, &weights)).unwrap();
            weights.fill(0);
            pending.wait().unwrap();
        }
        println!("reached {step}");
    }
}

pub struct Trainer {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    acknowledged: u64,
}

impl Trainer {
    /// Returns when the process is about to open the run.
    pub fn start(path: &Path) -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "trainer::process", "--ignored", "--nocapture"])
            .env(RUN, path)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut trainer = Trainer { child, lines, acknowledged: 0 };
        trainer.next_commit();
        trainer
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the next acknowledged commit, and returns its step.
    pub fn next_commit(&mut self) -> u64 {
        self.read().expect("the trainer ended by itself")
    }

    /// Sends SIGKILL, and returns the last step that this process acknowledged, or 0.
    pub fn kill(mut self) -> u64 {
        self.child.kill().unwrap();
        assert_eq!(self.child.wait().unwrap().signal(), Some(SIGKILL), "the trainer ended by itself");
        while self.read().is_some() {}
        self.acknowledged
    }

    fn read(&mut self) -> Option<u64> {
        self.acknowledged = self.lines.find_map(|line| line.unwrap().strip_prefix("reached ")?.parse().ok())?;
        Some(self.acknowledged)
    }
}

impl Drop for Trainer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
