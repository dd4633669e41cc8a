//! Imports a file of rows as a data set.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use lastgood::Error;
use lastgood::exchange::{Column, DatasetImport, ImportedDataset, IndexBase};
use lastgood::pages::{Layout, PageFormat};

use super::{Args, into_run};
use crate::output::progress::Progress;
use crate::output::{self, json, text};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Data sets")]
pub struct Options {
    /// The data set's name; one of that name is replaced [default: the file's name without its extension]
    #[arg(long = "dataset", value_name = "NAME")]
    name: Option<String>,
    /// The label column: a name, a number from 0, or none [default: the one called label, target or y]
    #[arg(long, value_name = "COLUMN")]
    label: Option<String>,
    /// The number that the file gives to its first column [default: 0]
    #[arg(long, value_name = "BASE")]
    index_base: Option<Base>,
    /// Read each row's label as a list, such as 1,3
    #[arg(long)]
    multilabel: bool,
    /// The size at which a page closes, at most 256MiB [default: 32MiB]
    #[arg(long, value_name = "SIZE")]
    page_size: Option<ByteSize>,
    /// How many shards share the pages [default: one for each page format or shard folder, at least 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    shards: Option<u16>,
    /// One format for all shards, or one for each: raw, lz4, lz4hc or lz4i16hc [default: raw]
    #[arg(long, value_name = "FORMATS", value_delimiter = ',')]
    page_format: Vec<PageFormat>,
    /// A folder outside the run for shards; repeat it for several disks
    #[arg(long, value_name = "DIR")]
    shard_dir: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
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

pub fn run(args: &Args) -> Result<bool> {
    let options = &args.dataset;
    let zipped = args.file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let file = if zipped { args.file.with_extension("") } else { args.file.clone() };
    let stem = || file.file_stem().map(|stem| stem.to_string_lossy().into_owned());
    let name =
        options.name.clone().or_else(stem).context("the file has no name to give the data set; pass --dataset")?;
    let base = match options.index_base {
        None | Some(Base::Zero) => IndexBase::Zero,
        Some(Base::One) => IndexBase::One,
        Some(Base::Auto) => IndexBase::Auto,
    };
    let mut import = DatasetImport::new().layout(layout(options)?).index_base(base).multilabel(options.multilabel);
    if let Some(format) = args.format {
        import = import.format(format);
    }
    if let Some(label) = &options.label {
        import = import.label(match label.parse() {
            Ok(number) => Column::Number(number),
            Err(_) if label == "none" => Column::None,
            Err(_) => Column::Name(label.clone()),
        });
    }
    let imported = into_run(&args.run, |run| {
        let progress = Progress::new("importing");
        run.import_dataset(&name, &args.file, &import.progress(&|done, total| progress.set(done, total)))
    })?;
    report(&imported, args.json)
}

fn layout(options: &Options) -> lastgood::Result<Layout> {
    let given = if options.page_format.is_empty() { &[PageFormat::Raw] } else { &options.page_format[..] };
    let formats = match (given, options.shards.map(usize::from)) {
        (&[format], shards) => vec![format; shards.unwrap_or(options.shard_dir.len().max(2))],
        (formats, Some(shards)) if shards != formats.len() => {
            let given = formats.len();
            return Err(Error::Invalid(format!(
                "there are {given} page formats for {shards} shards; give one, or one for each"
            )));
        }
        (formats, _) => formats.to_vec(),
    };
    Ok(Layout::new()
        .page_bytes(options.page_size.unwrap_or(ByteSize::mib(32)).as_u64())
        .shards(formats)
        .shard_dirs(options.shard_dir.clone()))
}

fn report(ImportedDataset { dataset, index_base, unchanged, .. }: &ImportedDataset, as_json: bool) -> Result<bool> {
    if as_json {
        let mut document = json::dataset(dataset);
        document["content"] = "dataset".into();
        document["index_base"] = (*index_base).into();
        document["unchanged"] = (*unchanged).into();
        return json::print(&document);
    }
    let name = text::escape(dataset.name());
    output::print(format_args!(
        "{}: {}, {}, {}, index base {index_base}.",
        if *unchanged { format!("{name} is unchanged") } else { format!("Imported {name}") },
        text::count(dataset.rows() as usize, "row"),
        text::count(dataset.columns() as usize, "column"),
        text::count(dataset.entries() as usize, "entry")
    ))
}
