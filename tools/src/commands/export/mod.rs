//! `lastgood export`

mod dataset;
mod scalars;
mod tensors;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use lastgood::exchange::Content;
use lastgood::{Run, Which};

use super::Outcome;
use super::format::{self, Format};
use crate::choice;

const ENDINGS: &str = "tensors go to .safetensors, .npy or .npz, and scalars to .csv, .jsonl or --format tensorboard";

/// Write a checkpoint's tensors, the scalars or a data set to a file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lastgood export runs/tuned tuned/model.safetensors --key model --step best
  lastgood export runs/tuned loss.csv --scalar loss
  lastgood export runs/mushrooms train.txt --dataset train --index-base 1")]
pub struct Args {
    /// The run's folder or URL
    run: PathBuf,
    /// The file to write, or with --key a folder for from_pretrained; an existing file is replaced
    file: PathBuf,
    /// The kind of file, which decides what is written [default: by its name, else libsvm]
    #[arg(long, ignore_case = true, value_parser = format::parser())]
    format: Option<Format>,
    /// Read the timeline as it stood when attempt N ended
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Whose state or scalars to write [default: 0]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,

    /// The checkpoint: a step's number, good or best [default: the newest]
    #[arg(long, help_heading = "Tensors", value_name = "S|good|best", value_parser = choice::parse_step)]
    step: Option<Which>,
    /// Write only this part of the state, under its own names, such as model
    #[arg(long, help_heading = "Tensors")]
    key: Option<String>,
    /// Write the mean of these checkpoints
    #[arg(long, help_heading = "Tensors", value_name = "S,S...", value_delimiter = ',', conflicts_with = "step")]
    average: Vec<u64>,
    /// Split safetensors into shards of at most this size, such as 5GB, with an index
    #[arg(long, help_heading = "Tensors", value_name = "SIZE")]
    max_shard_size: Option<ByteSize>,

    /// A scalar to write; repeat it for several [default: all]
    #[arg(long, help_heading = "Scalars", value_name = "NAME")]
    scalar: Vec<String>,

    /// The data set [default: the run's only one]
    #[arg(long, help_heading = "Data sets", value_name = "NAME")]
    dataset: Option<String>,
    /// The number that the file gives to its first column: 0 or 1 [default: 0]
    #[arg(long, help_heading = "Data sets", value_name = "BASE", value_parser = clap::value_parser!(u8).range(0..=1))]
    index_base: Option<u8>,
}

pub fn run(args: Args) -> Result<Outcome> {
    let format = args.format.or_else(|| Format::of_target(&args.file));
    let is_folder = format.is_none() && args.key.is_some() && args.file.extension().is_none();
    if is_folder
        || !args.average.is_empty()
        || (format.is_none() && !args.file.is_dir() && format::is_torch(&args.file))
    {
        return tensors::with_python(&args).map(|()| Outcome::Fine);
    }
    let [tensors, scalars] = [Content::Tensors, Content::Scalars].map(|content| format.filter(|it| it.holds(content)));
    let for_tensors = args.step.is_some() || args.key.is_some() || args.max_shard_size.is_some();
    ensure!(!for_tensors || tensors.is_some(), "--step, --key and --max-shard-size are for tensors; {ENDINGS}");
    ensure!(args.scalar.is_empty() || scalars.is_some(), "--scalar is for scalars; {ENDINGS}");
    if tensors.is_some() || scalars.is_some() {
        ensure!(
            args.dataset.is_none() && args.index_base.is_none(),
            "a data set is written as LIBSVM; give the file another ending, or pass --format libsvm"
        );
    } else {
        ensure!(args.attempt.is_none() && args.rank.is_none(), "--attempt and --rank are not for data sets; {ENDINGS}");
    }

    let run = Run::open_readonly(&args.run)?;
    let timeline = choice::timeline(&run, args.attempt)?.rank(args.rank.unwrap_or(0));
    match (tensors, scalars) {
        (Some(format), _) => tensors::run(&timeline, format, &args),
        (_, Some(format)) => scalars::run(&timeline, format, &args),
        _ => dataset::run(&run, &args),
    }?;
    Ok(Outcome::Fine)
}
