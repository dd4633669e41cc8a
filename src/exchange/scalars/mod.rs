//! Scalars in and out: TensorBoard event files, CSV and JSON Lines.

mod columns;
mod event_files;
mod events;
mod json_lines;
mod points;
mod proto;
mod table;
mod tfrecord;
mod write;

use std::path::Path;

use super::source::{fault, unzipped};
use crate::{Result, Run, Timeline, Warning};
use points::Points;

/// A kind of file that holds scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScalarFormat {
    /// One of TensorBoard's event files, or a folder of them.
    TensorBoard,
    /// A table with a step column.
    Csv,
    /// One JSON object a line, each with a step.
    JsonLines,
}

impl ScalarFormat {
    /// The format that a file's name stands for, in any letter case. A folder must hold event files.
    pub fn of(path: &Path) -> Option<Self> {
        if path.is_dir() {
            return event_files::find(path).is_ok_and(|found| !found.is_empty()).then_some(Self::TensorBoard);
        }
        match extension(path).as_str() {
            "csv" | "tsv" => Some(Self::Csv),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            _ => event_files::is_event_file(path).then_some(Self::TensorBoard),
        }
    }
}

/// What [`import_scalars`] added to a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportedScalars {
    /// The scalars' names, sorted.
    pub names: Vec<String>,
    /// How many values they have in all, with each step counted once.
    pub points: u64,
}

/// Whether a CSV file's header has a step column, so that it holds scalars rather than a data set.
pub fn is_scalar_table(path: &Path) -> Result<bool> {
    table::has_step_column(path)
}

/// Adds a file's scalars to the run's timeline, all or none. A step's last value wins, here and over the run's own.
///
/// What was left out is reported by [`Run::take_warnings`].
pub fn import_scalars(run: &Run, path: &Path, format: ScalarFormat) -> Result<ImportedScalars> {
    let mut points = Points::default();
    match format {
        ScalarFormat::TensorBoard => events::read(path, &mut points)?,
        ScalarFormat::Csv => table::read(path, &mut points)?,
        ScalarFormat::JsonLines => json_lines::read(path, &mut points)?,
    }
    // Event files repeat steps after every restart. In a table, a repeat may be another run's or phase's value.
    let (scalars, notes) = points.finish(format != ScalarFormat::TensorBoard);
    if scalars.is_empty() {
        return Err(fault(path, None, [vec!["it holds no scalars".into()], notes].concat().join("; ")));
    }
    run.add_scalars(&scalars, notes.into_iter().map(|detail| Warning::PartlyImported { path: path.into(), detail }))?;
    let points = scalars.values().map(|points| points.len() as u64).sum();
    Ok(ImportedScalars { names: scalars.into_keys().collect(), points })
}

/// Writes the named scalars, or all if `names` is empty, and returns the number of values.
///
/// The file appears whole or not at all. For TensorBoard, `path` is a folder unless its name has `tfevents` in it.
pub fn export_scalars(timeline: &Timeline<'_>, path: &Path, format: ScalarFormat, names: &[String]) -> Result<u64> {
    let known = timeline.scalar_names()?;
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        return Err(crate::Error::unknown("scalar", name, known));
    }
    if known.is_empty() {
        return Err(crate::Error::Invalid("the run has no scalars to export".into()));
    }
    let chosen = known.iter().filter(|name| names.is_empty() || names.contains(name));
    let scalars = chosen.map(|name| Ok((name.as_str(), timeline.timed_scalars(name)?))).collect::<Result<Vec<_>>>()?;
    write::write(&scalars, path, format)?;
    Ok(scalars.iter().map(|(_, points)| points.len() as u64).sum())
}

/// In lower case, and before any `.gz`.
fn extension(path: &Path) -> String {
    unzipped(path).extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
