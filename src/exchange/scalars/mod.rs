//! Scalars in and out: CSV, JSON Lines, and TensorBoard's event files, which also hold media.

mod columns;
mod event_files;
mod events;
mod export;
mod import;
mod json_lines;
mod media;
mod points;
mod proto;
mod table;
mod tfrecord;
mod write;

use std::path::Path;

pub use export::{ExportedScalars, ScalarExport};
pub use import::{ImportedScalars, ScalarImport};
pub(super) use table::has_step_column;

use super::files::fault;
use super::files::source::{self, extension};
use super::progress::Progress;
use super::{Content, Format};
use crate::Result;

/// The formats that hold scalars.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Events,
    Table,
    JsonLines,
}

impl Kind {
    fn resolve(given: Option<Format>, path: &Path) -> Result<Self> {
        let detail = "its name does not say whether it is tensorboard, csv or jsonl; give the format";
        match given.or_else(|| format_of(path)).ok_or_else(|| fault(path, None, detail))? {
            Format::TensorBoard => Ok(Kind::Events),
            Format::Csv => Ok(Kind::Table),
            Format::JsonLines => Ok(Kind::JsonLines),
            other => Err(other.unfit_for(Content::Scalars)),
        }
    }
}

/// The format of a log, by its first lines. A pipe would lose those, and so has none.
pub(super) fn format_in(path: &Path) -> Option<Format> {
    let head = source::text(Some(path).filter(|path| path.is_file())?, Progress::default()).ok()?.next().ok()??;
    match head.text.trim_ascii_start() {
        [b'{', ..] => Some(Format::JsonLines),
        [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => Some(Format::JsonLines),
        _ => table::has_steps_or_epochs(&head).then_some(Format::Csv),
    }
}

/// The format for scalars that a file's name says. A folder counts if it has event files.
pub(super) fn format_of(path: &Path) -> Option<Format> {
    if path.is_dir() {
        return event_files::find(path).is_ok_and(|found| !found.is_empty()).then_some(Format::TensorBoard);
    }
    match extension(path).as_str() {
        "csv" | "tsv" => Some(Format::Csv),
        "jsonl" | "ndjson" => Some(Format::JsonLines),
        _ => event_files::is_event_file(path).then_some(Format::TensorBoard),
    }
}
