//! `lastgood import`

use std::path::PathBuf;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use lastgood::exchange::{Column, DumpReport, FileFormat, Import, ImportReport, IndexBase};
use lastgood::pages::{Layout, PageFormat};
use lastgood::{Error, Run};

use super::Outcome;
use crate::output::progress::Progress;
use crate::output::{self, json, text};
use crate::vacancy::Vacancy;

/// Import a LIBSVM, CSV, .npz or .npy file as a data set, or a MindSpore dump as recorded tensors
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lastgood import runs/mushrooms agaricus.txt --name train --index-base auto\n  lastgood import runs/houses houses.csv --label price --page-format lz4\n  lastgood import runs/lenet dumps/lenet"
)]
pub struct Args {
    /// The run's folder; a missing or empty one becomes a new run
    run: PathBuf,
    /// The data file, which may be gzipped, or the dump's folder (the one that holds rank_0)
    file: PathBuf,
    /// The data set's name; one of that name is replaced [default: the file's name without its extension]
    #[arg(long)]
    name: Option<String>,
    /// The kind of file [default: by its extension, else libsvm]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// The label column: a name, a number from 0, or none [default: the one called label, target or y]
    #[arg(long, value_name = "COLUMN")]
    label: Option<String>,
    /// The number that the file gives to its first column
    #[arg(long, value_name = "BASE", default_value = "0")]
    index_base: Base,
    /// Read each row's label as a list, such as 1,3
    #[arg(long)]
    multilabel: bool,
    /// The size at which a page closes, at most 256MiB
    #[arg(long, value_name = "SIZE", default_value = "32MiB")]
    page_size: ByteSize,
    /// How many shards share the pages [default: one for each page format or shard folder, at least 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    shards: Option<u16>,
    /// One format for all shards, or one for each: raw, lz4, lz4hc or lz4i16hc
    #[arg(long, value_name = "FORMATS", value_delimiter = ',', default_value = "raw")]
    page_format: Vec<PageFormat>,
    /// A folder outside the run for shards; repeat it for several disks
    #[arg(long, value_name = "DIR")]
    shard_dir: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Libsvm,
    Csv,
    Npz,
    Npy,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Base {
    /// Keep the indices as they are written
    #[value(name = "0")]
    Zero,
    /// Subtract one from each index
    #[value(name = "1")]
    One,
    /// 1 if no index in the file is 0, else 0
    Auto,
}

pub fn run(args: Args) -> Result<Outcome> {
    if args.file.is_dir() {
        anyhow::ensure!(
            args.name.is_none() && !args.multilabel && args.format.is_none() && args.label.is_none(),
            "--name, --format, --label and --multilabel are for a data file, not a folder"
        );
        report_dump(&into_run(&args, |run| import_dump(run, &args))?, args.json)?;
        return Ok(Outcome::Fine);
    }
    let zipped = args.file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let file = if zipped { args.file.with_extension("") } else { args.file.clone() };
    let stem = || file.file_stem().map(|stem| stem.to_string_lossy().into_owned());
    let name = args.name.clone().or_else(stem).context("the file has no name to give the data set; pass --name")?;
    report(&into_run(&args, |run| import(run, &name, &args))?, args.json)?;
    Ok(Outcome::Fine)
}

/// Imports into the run. A failure removes a run that was made for it.
fn into_run<T>(args: &Args, import: impl FnOnce(&Run) -> lastgood::Result<T>) -> Result<T> {
    let vacancy = Vacancy::note(&args.run)?;
    let (imported, ours) = match Run::open(&args.run) {
        Ok(run) => (import(&run), true),
        // After any other refusal, what the folder holds is someone else's.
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

fn layout(args: &Args) -> lastgood::Result<Layout> {
    let formats = match (&args.page_format[..], args.shards.map(usize::from)) {
        (&[format], shards) => vec![format; shards.unwrap_or(args.shard_dir.len().max(2))],
        (formats, Some(shards)) if shards != formats.len() => {
            let given = formats.len();
            return Err(Error::Invalid(format!(
                "there are {given} page formats for {shards} shards; give one, or one for each"
            )));
        }
        (formats, _) => formats.to_vec(),
    };
    Ok(Layout::new().page_bytes(args.page_size.as_u64()).shards(formats).shard_dirs(args.shard_dir.clone()))
}

fn import(run: &Run, name: &str, args: &Args) -> lastgood::Result<ImportReport> {
    let layout = layout(args)?;
    let base = match args.index_base {
        Base::Zero => IndexBase::Zero,
        Base::One => IndexBase::One,
        Base::Auto => IndexBase::Auto,
    };
    let report = {
        let progress = Progress::new("importing");
        let advance = |done, total| progress.set(done, total);
        let mut import = Import::new().layout(layout).index_base(base).multilabel(args.multilabel).progress(&advance);
        if let Some(format) = args.format {
            import = import.format(match format {
                Format::Libsvm => FileFormat::Libsvm,
                Format::Csv => FileFormat::Csv,
                Format::Npz => FileFormat::Npz,
                Format::Npy => FileFormat::Npy,
            });
        }
        if let Some(label) = &args.label {
            import = import.label(match label.parse() {
                Ok(number) => Column::Number(number),
                Err(_) if label == "none" => Column::None,
                Err(_) => Column::Name(label.clone()),
            });
        }
        run.import_dataset(name, &args.file, &import)?
    };
    output::warnings(run);
    run.close().map(|()| report)
}

fn report(ImportReport { dataset, index_base, unchanged, .. }: &ImportReport, as_json: bool) -> Result<bool> {
    if as_json {
        let mut document = json::dataset(dataset);
        document["index_base"] = (*index_base).into();
        document["unchanged"] = (*unchanged).into();
        return json::print(&document);
    }
    let name = text::escape(dataset.name());
    output::print(format_args!(
        "{}: {} rows, {} columns, {} entries, index base {index_base}.",
        if *unchanged { format!("{name} is unchanged") } else { format!("Imported {name}") },
        dataset.rows(),
        dataset.columns(),
        dataset.entries()
    ))
}

fn import_dump(run: &Run, args: &Args) -> lastgood::Result<DumpReport> {
    let report = {
        let progress = Progress::new("importing");
        run.import_dump(&args.file, |done, total| progress.set(done, total))?
    };
    output::warnings(run);
    run.close().map(|()| report)
}

fn report_dump(DumpReport { tensors, steps, ranks, unordered, .. }: &DumpReport, as_json: bool) -> Result<bool> {
    if !unordered.is_empty() {
        output::note(
            "warning",
            format_args!("ranks {unordered:?} have operators that no execution order lists; those go by timestamp"),
        );
    }
    if as_json {
        return json::print(
            &serde_json::json!({"tensors": tensors, "steps": steps, "ranks": ranks, "unordered": unordered}),
        );
    }
    output::print(format_args!(
        "Imported the dump. Tensors: {tensors}, steps: {}, ranks: {}.",
        steps.len(),
        ranks.len()
    ))
}
