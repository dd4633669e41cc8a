//! `lastgood import`

mod dataset;
mod dump;
mod scalars;
mod tensors;
mod vacancy;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use lastgood::exchange::Content;
use lastgood::{Error, Run};

use self::vacancy::Vacancy;
use super::Outcome;
use super::format::{self, Format};
use crate::location;
use crate::output;

/// Import tensors as a checkpoint, scalars, a data set, or a MindSpore dump
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lastgood import runs/tuned gpt2/model.safetensors --key model
  lastgood import runs/old logs/version_0/metrics.csv
  lastgood import runs/mushrooms agaricus.txt --dataset train --index-base auto
  lastgood import runs/houses houses.csv --label price --page-format lz4
  lastgood import runs/lenet dumps/lenet")]
pub struct Args {
    /// The run's folder or URL; a missing or empty one becomes a new run
    run: PathBuf,
    /// The file, or the folder of a model, of event files, or of a dump (the one that holds rank_0)
    file: PathBuf,
    /// What it holds [default: by the file and the options]
    #[arg(long = "as", value_name = "CONTENT", ignore_case = true, value_parser = content_parser())]
    content: Option<Content>,
    /// The kind of file [default: by its name, else libsvm]
    #[arg(long, ignore_case = true, value_parser = format::parser())]
    format: Option<Format>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tensors: tensors::Options,
    #[command(flatten)]
    dataset: dataset::Options,
}

const KINDS: &str = "These can be imported: tensors from .safetensors, .npy, .npz and torch.save files; scalars from \
    TensorBoard's event files, CSV and JSON; data sets from LIBSVM, CSV, .npy and .npz; and a MindSpore dump's folder";

const CONTENTS: [(&str, Content); 4] = [
    ("tensors", Content::Tensors),
    ("scalars", Content::Scalars),
    ("dataset", Content::Dataset),
    ("dump", Content::Dump),
];

fn content_parser() -> impl TypedValueParser<Value = Content> {
    let find = |name: String| CONTENTS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name)).map(|found| found.1);
    PossibleValuesParser::new(CONTENTS.map(|(name, _)| name)).try_map(move |name| find(name).ok_or("no such content"))
}

pub fn run(args: Args) -> Result<Outcome> {
    if args.format.is_none() && args.dataset == Default::default() {
        let kinds = [
            (format::is_torch(&args.file), "a torch.save file"),
            (format::is_orbax(&args.file), "an Orbax checkpoint"),
        ];
        if let Some((_, what)) = kinds.into_iter().find(|(is_it, _)| *is_it) {
            return tensors::through_python(&args, what).map(|()| Outcome::Fine);
        }
    }
    let (for_tensors, for_dataset) = (args.tensors != Default::default(), args.dataset != Default::default());
    let content = match args.content {
        Some(content) => content,
        None if for_dataset && !args.file.is_dir() => Content::Dataset,
        None => Content::of_source(&args.file, args.format)?,
    };
    ensure!(
        !for_tensors || content == Content::Tensors,
        "--step and --key are for tensors: a .safetensors, .npy or .npz file, with no option for data sets"
    );
    ensure!(
        !for_dataset || content == Content::Dataset,
        "--dataset and the other options for data sets need a data file"
    );
    match content {
        Content::Tensors => tensors::run(&args),
        Content::Scalars => scalars::run(&args),
        Content::Dump => dump::run(&args),
        _ if for_dataset || args.content.is_some() || args.format.or(Format::of_source(&args.file)).is_some() => {
            dataset::run(&args)
        }
        _ => dataset::run(&args).map_err(|error| match error.downcast_ref() {
            Some(Error::Input { .. }) => {
                anyhow!("{error:#}. It was read as LIBSVM, since its kind is unknown. {KINDS}")
            }
            _ => error,
        }),
    }?;
    Ok(Outcome::Fine)
}

/// Imports into the run, and closes it. If the import fails, a run that was created for it is removed.
fn into_run<T>(path: &Path, import: impl FnOnce(&Run) -> lastgood::Result<T>) -> Result<T> {
    location::check_no_trainer(path)?;
    let vacancy = if location::is_url(path) { None } else { Vacancy::note(path)? };
    let import = |run: Run| {
        let imported = import(&run)?;
        output::warnings(&run);
        run.close().map(|()| imported)
    };
    let (imported, ours) = match Run::open(path) {
        Ok(run) => (import(run), true),
        // After any other failure to open, the folder's contents are not this command's, and must be kept.
        Err(error) => (Err(error.clone()), matches!(error, Error::DiskFull { .. })),
    };
    if imported.is_err()
        && ours
        && let Some(Err(error)) = vacancy.map(Vacancy::restore)
    {
        output::note("warning", format_args!("{error:#}"));
    }
    Ok(imported?)
}
