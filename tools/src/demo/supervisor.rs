//! Starts trainers, and kills them.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lastgood::Run;

use super::trainer::{COMMIT_EVERY, Job, STEPS};

const SIGKILL: i32 = 9;
/// How many steps past its target a trainer may take before it waits, so that it cannot finish before the kill.
const LEASH: u64 = COMMIT_EVERY;

/// How far the trainer had got when it was killed, and where it will resume.
#[derive(Clone, Copy)]
pub struct Kill {
    /// The last step that the trainer took.
    pub step: u64,
    /// The newest checkpoint that survived.
    pub checkpoint: u64,
}

/// Picks a random step in each of several equal parts of the training, after the first checkpoint is durable.
pub fn kill_targets(job: &Job) -> impl Iterator<Item = u64> {
    let (first, kills) = (2 * COMMIT_EVERY, if job.mirror.is_some() { 10 } else { 6 });
    let stretch = (STEPS - first) / kills;
    (0..kills).map(move |kill| first + kill * stretch + fastrand::u64(..stretch - LEASH))
}

/// Runs a trainer to its end.
pub fn finish(job: &Job) -> Result<()> {
    let status = command(job)?.stdout(Stdio::null()).status().context("cannot start the trainer")?;
    ensure!(status.success(), "the trainer failed ({status})");
    Ok(())
}

/// Runs a trainer, and sends it SIGKILL a random moment after it has taken step `target`.
///
/// A job with a mirror loses its folder too, as if its machine had gone.
pub fn kill_near(job: &Job, target: u64) -> Result<Kill> {
    let mut command = command(job)?;
    command.arg(format!("--hold-at={}", target + LEASH)).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut trainer = Trainer(command.spawn().context("cannot start the trainer")?);
    let output = BufReader::new(trainer.0.stdout.take().context("the trainer has no output")?);
    let mut steps = output.lines().map_while(Result::ok).filter_map(|line| line.parse::<u64>().ok());
    let reached = steps.find(|&step| step >= target);
    if reached.is_some() {
        std::thread::sleep(Duration::from_micros(fastrand::u64(..2_000)));
        trainer.0.kill().context("cannot kill the trainer")?;
    }
    let status = trainer.0.wait()?;
    ensure!(reached.is_some() && status.signal() == Some(SIGKILL), "the trainer ended before its kill ({status})");
    if job.mirror.is_some() {
        std::fs::remove_dir_all(&job.path).context("cannot delete the run's folder")?;
    }
    let checkpoint = Run::open_readonly(job.mirror.as_ref().unwrap_or(&job.path))?
        .steps()?
        .pop()
        .context("no checkpoint survived the kill")?;
    Ok(Kill { step: steps.last().unwrap_or(target), checkpoint })
}

fn command(job: &Job) -> Result<Command> {
    let (program, first_args) = match crate::RELAUNCH.get().and_then(|relaunch| relaunch.split_first()) {
        Some((program, args)) => (program.into(), args),
        None => (std::env::current_exe().context("cannot find this program, to start it as the trainer")?, &[][..]),
    };
    let mut command = Command::new(program);
    command.args(first_args);
    // An absolute path cannot be mistaken for an option.
    command.args(["demo", "--trainer"]).arg(std::path::absolute(&job.path)?);
    command.args(job.mirror.iter().flat_map(|url| ["--mirror".as_ref(), url.as_os_str()]));
    Ok(command)
}

/// A child process that is killed on drop, so that an error does not leave it running.
struct Trainer(Child);

impl Drop for Trainer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
