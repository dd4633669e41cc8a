//! Writes a timeline's scalars to a file.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Kind, media, write};
use crate::exchange::Format;
use crate::exchange::progress::Progress;
use crate::{Error, Result, Timeline};

/// Settings for [`Timeline::export_scalars`].
#[derive(Clone, Debug, Default)]
pub struct ScalarExport<'a> {
    format: Option<Format>,
    names: Vec<String>,
    progress: Progress<'a>,
}

/// What [`Timeline::export_scalars`] wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportedScalars {
    /// The file: the given one, or the event file in the given folder.
    pub file: PathBuf,
    /// The scalars' names.
    pub names: Vec<String>,
    /// How many values they have in all.
    pub points: u64,
    /// How many texts, images and the like went with them, to an event file.
    pub media: u64,
}

impl<'a> ScalarExport<'a> {
    /// The defaults: every scalar, in the format that the file's name gives.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Writes this format, whatever the file's name.
        format(format: Format) => format = Some(format);
        /// Writes only these scalars. An empty list means all.
        names(names: impl IntoIterator<Item = impl Into<String>>) => names = names.into_iter().map(Into::into).collect();
        /// Is told the number of values written so far, and their total.
        progress(progress: &'a (dyn Fn(u64, u64) + Sync)) => progress = Progress(progress);
    }
}

impl Timeline<'_> {
    /// Writes its scalars. The file appears whole or not at all.
    ///
    /// For TensorBoard, `path` is a folder unless its name has `tfevents` in it. Unless scalars are named, it also gets
    /// the media, and the config as hyperparameters.
    pub fn export_scalars(&self, path: impl AsRef<Path>, export: &ScalarExport<'_>) -> Result<ExportedScalars> {
        let path = path.as_ref();
        let kind = Kind::resolve(export.format, path)?;
        let mut names = self.scalar_names()?;
        if let Some(name) = export.names.iter().find(|name| !names.contains(name)) {
            return Err(Error::unknown("scalar", name, names));
        }
        let is_whole = kind == Kind::Events && export.names.is_empty();
        let (mut listed, config) = if is_whole { (self.media_list()?, self.config()?) } else { Default::default() };
        if names.is_empty() && listed.is_empty() {
            return Err(Error::Invalid("the run has no scalars to export".into()));
        }
        names.retain(|name| export.names.is_empty() || export.names.contains(name));
        let scalars =
            names.iter().map(|name| Ok((name.as_str(), self.timed_scalars(name)?))).collect::<Result<Vec<_>>>()?;
        listed.sort_by_key(|it| it.step);
        let (mut media, now) = (0, (SystemTime::now(), 0));
        let settings = media::write_settings(&config).map(|value| Ok((now, value)));
        // One at a time, since they may not fit in memory.
        let others = listed.iter().filter_map(|info| {
            let found = self.media(&info.name, info.step..=info.step).map(|mut found| found.pop());
            let value = found.map(|found| media::write(&info.name, &found?.1)).transpose()?;
            media += 1;
            Some(value.map(|value| ((info.time, info.step), value)))
        });
        let file = write::write(&scalars, settings.into_iter().chain(others), path, kind, export.progress)?;
        let points = scalars.iter().map(|(_, points)| points.len() as u64).sum();
        Ok(ExportedScalars { file, names, points, media })
    }
}
