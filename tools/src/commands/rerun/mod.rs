//! `lastgood rerun`

mod report;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use lastgood::Run;

use self::report::Report;
use super::Outcome;
use crate::location;
use crate::output::json::{Json, json};
use crate::output::{self, text};

/// The Python package reads its orders from this variable.
const VARIABLE: &str = "LASTGOOD_RERUN";
/// How many steps a trace goes back by itself, while the weights are bad before the step.
const MOST_STEPS_BACK: u64 = 3;

/// Recompute any step with your own command, and record all of it in a new run
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lastgood rerun runs/gpt2 --trace -- python train.py --lr 3e-4\n  \
    lastgood rerun runs/gpt2 --step 1234 --to runs/look -- torchrun --nproc-per-node 2 train.py")]
pub struct Args {
    /// The run's folder or URL; it is only read, and may be in use
    run: PathBuf,
    /// The step to recompute [default: the first bad step]
    #[arg(long, value_name = "S", value_parser = clap::value_parser!(u64).range(1..))]
    step: Option<u64>,
    /// The new run's folder [default: RUN-step-S; for a URL, in the current folder]
    #[arg(long, value_name = "NEW")]
    to: Option<PathBuf>,
    /// Also find the first operator that makes a NaN or an infinity
    #[arg(long)]
    trace: bool,
    /// Keep the values of this many bytes of the step's tensors on each rank, and only statistics of the rest
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    budget: ByteSize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The command that trains the run, unchanged
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<Outcome> {
    let original = Run::open_readonly(&args.run)?;
    let first = match args.step {
        Some(step) => step,
        None => {
            original.timeline().first_bad_step()?.context("the run has no bad step; choose one with --step")?.max(1)
        }
    };
    let mut report = recompute(&args, &original, first)?;
    // A loss shows a bad gradient only a step later.
    while args.step.is_none() && report.weights_were_bad() && report.step > first.saturating_sub(MOST_STEPS_BACK).max(1)
    {
        output::note(
            "note",
            format_args!("the weights were bad before step {}, so the step before it is next", report.step),
        );
        std::fs::remove_dir_all(&report.run).with_context(|| format!("cannot remove {}", report.run.display()))?;
        report = recompute(&args, &original, report.step - 1)?;
    }
    if args.json { output::json::print(&report.to_json()) } else { output::print(report.to_text(&args)) }?;
    Ok(Outcome::Fine)
}

fn recompute(args: &Args, original: &Run, step: u64) -> Result<Report> {
    let (from, to) = (original.steps()?.into_iter().rfind(|own| *own < step), target(args, step)?);
    let is_vacant = to.read_dir().map_or(!to.exists(), |mut entries| entries.next().is_none());
    ensure!(is_vacant, "{} is not a new or empty folder; give another with --to", to.display());
    let answers = tempfile::tempdir().context("cannot create a temporary folder")?;
    let mirror = original.mirror()?.map(|mirror| mirror.url);
    let orders = json!({
        "originals": [location::real(&args.run)?.to_string_lossy(), mirror],
        "to": to.to_string_lossy(), "is_fork": from.is_some(),
        "step": step, "trace": args.trace, "budget": args.budget.as_u64(),
        "is_logged": report::is_logged(original, step)?, "answers": answers.path().to_string_lossy(),
    });
    // Before the first checkpoint, the command starts the run anew.
    from.map(|from| original.fork(&to, from)).transpose()?;
    let status = Command::new(&args.command[0])
        .args(&args.command[1..])
        .env(VARIABLE, orders.to_string())
        .stdout(std::io::stderr())
        .status();
    let answers = read_answers(answers.path());
    if answers.is_empty() {
        let _ = std::fs::remove_dir_all(&to);
    }
    let status = status.with_context(|| format!("cannot start {}", args.command[0].display()))?;
    ensure!(
        !answers.is_empty(),
        "the command ended ({status}) without opening {} for writing; give the command that trains it, after --",
        text::quote_path(&args.run)
    );
    ensure!(
        answers.iter().any(|answer| answer["began"] == true),
        "the command ended ({status}) before step {step}; what it did is in {}",
        text::quote_path(&to)
    );
    Report::new(original, to, (from, step), answers)
}

fn target(args: &Args, step: u64) -> Result<PathBuf> {
    let beside = || {
        let real = location::real(&args.run)?;
        let name = if location::is_url(&real) { Path::new(real.file_name().unwrap_or_default()) } else { &real };
        anyhow::Ok(PathBuf::from(format!("{}-step-{step}", name.display())))
    };
    let to = args.to.clone().map_or_else(beside, Ok)?;
    ensure!(!location::is_url(&to), "--to takes a local folder");
    Ok(std::path::absolute(to)?)
}

/// Each rank leaves one, under its number.
fn read_answers(folder: &Path) -> Vec<Json> {
    (0..).map_while(|rank| serde_json::from_slice(&std::fs::read(folder.join(rank.to_string())).ok()?).ok()).collect()
}
