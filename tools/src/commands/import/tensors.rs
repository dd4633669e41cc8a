//! Imports a file of tensors as a checkpoint.

use anyhow::Result;
use lastgood::exchange::{ImportedTensors, TensorImport};

use super::vacancy::Vacancy;
use super::{Args, into_run};
use crate::commands::format;
use crate::location;
use crate::output::progress::Progress;
use crate::output::{self, json, text};

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "tensors")]
#[command(next_help_heading = "Tensors")]
pub struct Options {
    /// The new checkpoint's step, after any that the run has [default: 0]
    #[arg(long, value_name = "S")]
    step: Option<u64>,
    /// The part of the state to put them under, such as model
    #[arg(long)]
    key: Option<String>,
}

pub fn run(args: &Args) -> Result<bool> {
    let ImportedTensors { step, tensors, bytes, .. } = into_run(&args.run, |run| {
        let progress = Progress::new("importing");
        let advance = |done, total| progress.set(done, total);
        let import = args.format.into_iter().fold(TensorImport::new().progress(&advance), TensorImport::format);
        let import = args.tensors.step.into_iter().fold(import, TensorImport::step);
        run.import_tensors(&args.file, &args.tensors.key.iter().fold(import, TensorImport::key))
    })?;
    if args.json {
        return json::print(
            &serde_json::json!({"content": "tensors", "step": step, "tensor_count": tensors, "bytes": bytes}),
        );
    }
    output::print(format_args!("Imported {} as step {step}: {}.", text::count(tensors, "tensor"), text::bytes(bytes)))
}

/// `what` names the kind of file, which only Python can read.
pub fn through_python(args: &Args, what: &str) -> Result<()> {
    location::check_no_trainer(&args.run)?;
    let vacancy = if location::is_url(&args.run) { None } else { Vacancy::note(&args.run)? };
    // Opened here first, so that a folder which is not ours is refused before anything could be removed from it.
    lastgood::Run::open(&args.run)?.close()?;
    let request = serde_json::json!({
        "action": "import", "run": args.run.to_string_lossy(), "file": args.file.to_string_lossy(), "json": args.json,
        "step": args.tensors.step, "key": args.tensors.key,
    });
    format::delegate(what, request).or_else(|error| vacancy.map_or(Ok(()), Vacancy::restore).and(Err(error)))
}
