//! `lastgood media`

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lastgood::{Error, Media, MediaInfo, Run, Timeline};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Outcome;
use crate::output::json::{self, Json, json};
use crate::output::media::{info_json, kind, names_json};
use crate::output::table::Table;
use crate::output::{self, text};
use crate::{choice, location};

/// List the logged texts, images, histograms, tables and sounds, or write them to files
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lastgood media runs/gan\n  lastgood media runs/gan samples --step 500 --to pictures"
)]
pub struct Args {
    /// The run's folder or URL
    run: PathBuf,
    /// List the values of this name; without it, the names are listed
    name: Option<String>,
    /// Only the values of this step
    #[arg(long, value_name = "S")]
    step: Option<u64>,
    /// Write each value to DIR/NAME/STEP, with the ending of its kind
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// The rank that logged them
    #[arg(long, value_name = "N", default_value_t = 0)]
    rank: u32,
    /// Read the timeline as it stood when attempt N ended
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let run = Run::open_readonly(&args.run)?;
    let timeline = choice::timeline(&run, args.attempt)?.rank(args.rank);
    let listed = chosen(timeline.media_list()?, &args)?;
    let cell = |it: &Json| it.as_str().map_or_else(|| it.to_string(), String::from);
    let (document, text) = if let Some(folder) = &args.to {
        ensure!(!location::is_url(folder), "--to takes a local folder");
        let files = listed.iter().map(|it| write(timeline, it, folder)).collect::<Result<Vec<_>>>()?;
        let text = format!("Wrote {} under {}.", text::count(files.len(), "file"), text::escape(folder.display()));
        (json!({ "files": files }), text)
    } else if args.name.is_some() {
        let rows = listed.iter().map(|it| row(timeline, it)).collect::<Result<Vec<_>>>()?;
        let table = Table::new(&[">STEP", "KIND", ">SIZE", "CAPTION OR TEXT"], rows);
        (json!({ "values": listed.iter().map(info_json).collect::<Json>() }), table.to_string())
    } else {
        let names = names_json(&listed);
        let rows = names
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| ["name", "kind", "count", "step"].map(|key| cell(&it[key])));
        let table = Table::new(&["NAME", "KIND", ">VALUES", ">LAST STEP"], rows);
        (json!({ "media": names }), if listed.is_empty() { "The run has no media.".into() } else { table.to_string() })
    };
    if args.json { json::print(&document) } else { output::print(text) }?;
    Ok(Outcome::Fine)
}

fn chosen(mut listed: Vec<MediaInfo>, args: &Args) -> Result<Vec<MediaInfo>> {
    if let Some(name) = &args.name {
        let names = BTreeSet::from_iter(listed.iter().map(|it| it.name.clone()));
        ensure!(names.contains(name), Error::unknown("media", name, names));
        listed.retain(|it| it.name == *name);
    }
    if let Some(step) = args.step {
        let steps = BTreeSet::from_iter(listed.iter().map(|it| it.step));
        ensure!(steps.contains(&step), Error::unknown("step with media", step, steps));
        listed.retain(|it| it.step == step);
    }
    Ok(listed)
}

fn read(timeline: Timeline<'_>, it: &MediaInfo) -> Result<Media> {
    let found = timeline.media(&it.name, it.step..=it.step)?.pop();
    Ok(found.with_context(|| format!("a resume has just cut off step {}; try again", it.step))?.1)
}

fn row(timeline: Timeline<'_>, it: &MediaInfo) -> Result<[String; 4]> {
    const SHOWN: usize = 100;
    let words = match it.media_type == Media::TEXT {
        true => String::from_utf8_lossy(read(timeline, it)?.bytes()).into(),
        false => it.caption.clone(),
    };
    let words = words.chars().take(SHOWN).chain(words.chars().nth(SHOWN).map(|_| '…')).collect();
    Ok([it.step.to_string(), kind(&it.media_type).0.into(), text::bytes(it.bytes), words])
}

/// A name becomes one folder, with all but letters and digits spelled as in a URL. So it cannot lead out of `folder`.
fn write(timeline: Timeline<'_>, it: &MediaInfo, folder: &Path) -> Result<String> {
    const SPELLED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    const LONGEST: usize = 200;
    let spelled = utf8_percent_encode(&it.name, SPELLED).to_string();
    let parts = spelled.as_bytes().chunks(LONGEST).map(|part| String::from_utf8_lossy(part).into_owned());
    let folder = parts.fold(folder.to_owned(), |path, part| path.join(part));
    let (file, media) = (folder.join(format!("{}.{}", it.step, kind(&it.media_type).1)), read(timeline, it)?);
    let written = fs::create_dir_all(&folder).and_then(|()| fs::write(&file, media.bytes()));
    written.with_context(|| format!("cannot write {}", file.display()))?;
    Ok(file.to_string_lossy().into())
}
