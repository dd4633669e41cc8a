//! Adds a file's scalars to a run.

use std::path::Path;

use super::points::Points;
use super::{Kind, events, json_lines, table};
use crate::exchange::Format;
use crate::exchange::files::fault;
use crate::exchange::progress::Progress;
use crate::{Result, Run, Warning};

/// Settings for [`Run::import_scalars`].
#[derive(Clone, Debug, Default)]
pub struct ScalarImport<'a> {
    format: Option<Format>,
    progress: Progress<'a>,
}

/// What [`Run::import_scalars`] added.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportedScalars {
    /// The scalars' names, sorted.
    pub names: Vec<String>,
    /// How many values they have in all, with each step counted once.
    pub points: u64,
    /// How many texts, images and the like came with them, from event files.
    pub media: u64,
}

impl<'a> ScalarImport<'a> {
    /// The defaults: the format by the file's name.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Reads the file in this format, whatever its name.
        format(format: Format) => format = Some(format);
        /// Is told the bytes read so far, and their total.
        progress(progress: &'a (dyn Fn(u64, u64) + Sync)) => progress = Progress(progress);
    }
}

impl Run {
    /// Adds a file's scalars to the timeline, all or none. A step's last value wins, here and over the run's own.
    ///
    /// Event files also bring their media, and their hyperparameters as the config. What was left out is reported by [`Run::take_warnings`].
    pub fn import_scalars(&self, path: impl AsRef<Path>, import: &ScalarImport<'_>) -> Result<ImportedScalars> {
        let (path, mut points) = (path.as_ref(), Points::default());
        let kind = Kind::resolve(import.format.or_else(|| Format::of_source(path)), path)?;
        match kind {
            Kind::Events => events::read(path, import.progress, &mut points)?,
            Kind::Table => table::read(path, import.progress, &mut points)?,
            Kind::JsonLines => json_lines::read(path, import.progress, &mut points)?,
        }
        let (media, settings) = points.take_others();
        // Event files repeat steps after every restart. In a table, a repeat may be another run's or phase's value.
        let (mut scalars, notes) = points.finish(kind != Kind::Events);
        if kind == Kind::Events && self.note("framework")? == Some("transformers".into()) {
            scalars = scalars.into_iter().map(|(name, points)| (trainers_name(name), points)).collect();
        }
        if scalars.is_empty() && media.is_empty() && settings.is_none() {
            return Err(fault(path, None, [vec!["it holds no scalars".into()], notes].concat().join("; ")));
        }
        let warnings = notes.into_iter().map(|detail| Warning::PartlyImported { path: path.into(), detail });
        let media_count = media.len() as u64;
        self.add_history((&scalars, media), settings, warnings)?;
        let points = scalars.values().map(|points| points.len() as u64).sum();
        Ok(ImportedScalars { names: scalars.into_keys().collect(), points, media: media_count })
    }
}

/// What Hugging Face's trainer calls a scalar that it writes to TensorBoard, so that the two join one curve.
fn trainers_name(name: String) -> String {
    match name.split_once('/') {
        Some(("train", own)) if !own.is_empty() => own.into(),
        Some((phase @ ("eval" | "test"), own)) => format!("{phase}_{own}"),
        _ => name,
    }
}
