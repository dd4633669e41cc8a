//! Exports a checkpoint's tensors as safetensors or NumPy files.

use anyhow::{Result, ensure};
use lastgood::exchange::{ExportedTensors, Format, TensorExport};
use lastgood::{Run, Timeline, Which};

use super::Args;
use crate::output::progress::Progress;
use crate::output::{self, json, text};

pub fn run(timeline: &Timeline<'_>, format: Format, args: &Args) -> Result<bool> {
    let checkpoint = timeline.load(args.step.unwrap_or(Which::Newest))?;
    let rank = args.rank.unwrap_or(0);
    ensure!(checkpoint.rank() == rank, "rank {rank} had no part in the checkpoint of step {}", checkpoint.step());
    let ExportedTensors { files, tensors, bytes, .. } = {
        let progress = Progress::new("exporting");
        let advance = |done, total| progress.set(done, total);
        let export = args.key.iter().fold(TensorExport::new().format(format).progress(&advance), TensorExport::key);
        let export = args.max_shard_size.iter().fold(export, |export, size| export.max_shard_size(size.as_u64()));
        checkpoint.export_tensors(&args.file, &export)?
    };
    let (step, files) = (checkpoint.step(), Vec::from_iter(files.iter().map(|file| file.to_string_lossy())));
    if args.step.is_none() && timeline.first_bad_step()?.is_some_and(|bad| bad <= step) {
        output::note(
            "warning",
            format_args!("the run had gone wrong by step {step}; --step good takes the last good one"),
        );
    }
    if args.json {
        return json::print(&serde_json::json!({
            "content": "tensors", "step": step, "tensor_count": tensors, "bytes": bytes, "files": files,
        }));
    }
    output::print(format_args!(
        "Exported step {step} to {}: {}, {}.",
        text::escape(text::abridged(&files)),
        text::count(tensors, "tensor"),
        text::bytes(bytes)
    ))
}

pub fn with_python(args: &Args) -> Result<()> {
    let step = args.step.map(|which| {
        anyhow::Ok(crate::choice::timeline(&Run::open_readonly(&args.run)?, args.attempt)?.load(which)?.step())
    });
    let request = serde_json::json!({
        "action": "export", "run": args.run.to_string_lossy(), "file": args.file.to_string_lossy(), "json": args.json,
        "step": step.transpose()?, "key": args.key, "max_shard_size": args.max_shard_size.map(|size| size.as_u64()),
        "average": Some(&args.average).filter(|steps| !steps.is_empty()), "format": args.format.map(Format::name),
        "scalars": Some(&args.scalar).filter(|names| !names.is_empty()), "rank": args.rank, "attempt": args.attempt,
    });
    crate::commands::format::delegate("a torch.save file, a model's folder or an average", request)
}
