//! A file of tensors, as a checkpoint.

use anyhow::{Context, Result};
use lastgood::exchange::{ImportedTensors, TensorImport};

use super::{Args, format, into_run};
use crate::output::progress::Progress;
use crate::output::{self, json, text};

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "tensors")]
#[command(next_help_heading = "Tensors")]
pub struct Options {
    /// The new checkpoint's step, after any that the run has [default: 0]
    #[arg(long)]
    step: Option<u64>,
    /// The part of the state to put them under, such as model
    #[arg(long)]
    key: Option<String>,
}

pub fn run(args: &Args) -> Result<bool> {
    let format = format::of_tensors(args.format, &args.file).context("pass --format safetensors, npy or npz")?;
    let ImportedTensors { step, tensors, bytes, .. } = into_run(&args.run, |run| {
        let progress = Progress::new("importing");
        let advance = |done, total| progress.set(done, total);
        let import = TensorImport::new().format(format).progress(&advance);
        let import = args.tensors.step.into_iter().fold(import, TensorImport::step);
        run.import_tensors(&args.file, &args.tensors.key.iter().fold(import, TensorImport::key))
    })?;
    if args.json {
        return json::print(&serde_json::json!({"step": step, "tensors": tensors, "bytes": bytes}));
    }
    output::print(format_args!("Imported {} as step {step}: {}.", text::count(tensors, "tensor"), text::bytes(bytes)))
}
