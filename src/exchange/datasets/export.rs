//! Writes a data set as LIBSVM text, with side files for what a line cannot hold.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::IndexBase;
use super::side_files::{BASE_MARGIN, EXTENSIONS, GROUP};
use crate::error::IoContext;
use crate::exchange::files::atomic::Draft;
use crate::exchange::files::fault;
use crate::exchange::progress::Progress;
use crate::pages::{Dataset, Entry, RowInfo};
use crate::wait::check_interrupt;
use crate::{Error, Result};

/// Settings for [`Dataset::export`].
#[derive(Clone, Debug, Default)]
pub struct DatasetExport<'a> {
    index_base: IndexBase,
    progress: Progress<'a>,
}

/// What [`Dataset::export`] wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportedDataset {
    /// The files written beside the main one.
    pub side_files: Vec<PathBuf>,
    /// Whether the rows had no labels, so that each line starts with 0.
    pub unlabelled: bool,
}

impl<'a> DatasetExport<'a> {
    /// The defaults: index base 0.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// How the file numbers its columns: from 0 or from 1.
        index_base(base: IndexBase) => index_base = base;
        /// Is told how many of the data set's stored bytes are done, and their total.
        progress(progress: &'a (dyn Fn(u64, u64) + Sync)) => progress = Progress(progress);
    }
}

impl Dataset {
    /// Writes a LIBSVM file, page by page. Each file appears whole or not at all, and the main one last.
    ///
    /// Base margins go to `<path>.base_margin`, and groups that qids do not give to `<path>.group`.
    /// Every number reads back to the same bits, except that all NaNs are one.
    pub fn export(&self, path: impl AsRef<Path>, export: &DatasetExport<'_>) -> Result<ExportedDataset> {
        let path = path.as_ref();
        if export.index_base == IndexBase::Auto {
            return Err(Error::Invalid("an export needs index base 0 or 1, not auto".into()));
        }
        let base = u64::from(export.index_base == IndexBase::One);
        let (mut main, mut margins) = (Draft::new(path.into())?, None);
        let (mut qid_bounds, mut last_qid, mut unlabelled) = (Vec::new(), None, false);
        let infos = self.page_infos();
        let (mut done, total) = (0, infos.iter().map(|page| page.bytes).sum());
        for (page, stored) in self.pages().zip(&infos) {
            check_interrupt()?;
            let page = page?;
            let (rows, info) = (page.view(), page.view().info);
            unlabelled |= info.labels.is_empty() && info.label_ends.is_empty();
            for (row, entries) in rows.iter().enumerate() {
                let number = rows.base_row + row as u64;
                let has_mark = !entries.is_empty() || !info.qids.is_empty();
                if labels_of(info, row).is_empty() && !(has_mark && info.weights.is_empty()) {
                    return Err(Error::Invalid(format!(
                        "LIBSVM cannot hold row {number} of data set {}: an empty label list needs entries and no weight",
                        self.name()
                    )));
                }
                write_row(&mut main.out, info, row, entries, base).doing("write", path)?;
                if info.qids.get(row).is_some_and(|&qid| last_qid.replace(qid) != Some(qid)) {
                    qid_bounds.push(number);
                }
            }
            if !info.base_margins.is_empty() {
                let draft = match &mut margins {
                    Some(draft) => draft,
                    none => none.insert(Draft::new(path.with_added_extension(BASE_MARGIN))?),
                };
                write_lines(draft, info.base_margins.iter().copied().map(Shortest))?;
            }
            done += stored.bytes;
            export.progress.tell(done, total);
        }
        let (mut sides, groups) = (Vec::from_iter(margins), self.groups()?);
        if groups.split_last().is_some_and(|(_, starts)| starts != qid_bounds) {
            let mut draft = Draft::new(path.with_added_extension(GROUP))?;
            write_lines(&mut draft, groups.windows(2).map(|bounds| bounds[1] - bounds[0]))?;
            sides.push(draft);
        }
        let side_files: Vec<_> = sides.iter().map(|draft| draft.path.clone()).collect();
        let mut neighbours = EXTENSIONS.iter().map(|extension| path.with_added_extension(extension));
        if let Some(stale) = neighbours.find(|side| side.exists() && !side_files.contains(side)) {
            let detail = "it would be read as a part of the exported data; remove it, or export under another name";
            return Err(fault(&stale, None, detail));
        }
        sides.push(main);
        sides.iter_mut().try_for_each(Draft::sync)?;
        sides.into_iter().try_for_each(Draft::publish)?;
        Ok(ExportedDataset { side_files, unlabelled })
    }
}

fn labels_of(info: &RowInfo, row: usize) -> &[f32] {
    match info.label_ends.get(row) {
        Some(&end) => {
            &info.labels[row.checked_sub(1).map_or(0, |before| info.label_ends[before]) as usize..end as usize]
        }
        None => info.labels.get(row..=row).unwrap_or(&[0.0]),
    }
}

fn write_row(out: &mut impl Write, info: &RowInfo, row: usize, entries: &[Entry], base: u64) -> io::Result<()> {
    for (place, &label) in labels_of(info, row).iter().enumerate() {
        write!(out, "{}{}", if place == 0 { "" } else { "," }, Shortest(label))?;
    }
    if let Some(&weight) = info.weights.get(row) {
        write!(out, ":{}", Shortest(weight))?;
    }
    if let Some(qid) = info.qids.get(row) {
        write!(out, " qid:{qid}")?;
    }
    for entry in entries {
        write!(out, " {}:{}", u64::from(entry.index) + base, Shortest(entry.value))?;
    }
    out.write_all(b"\n")
}

/// The fewest digits that read back as the same `f32`.
struct Shortest(f32);

impl fmt::Display for Shortest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 == 0.0 || (1e-4..1e9).contains(&self.0.abs()) {
            true => fmt::Display::fmt(&self.0, f),
            false => fmt::LowerExp::fmt(&self.0, f),
        }
    }
}

fn write_lines(draft: &mut Draft, mut items: impl Iterator<Item = impl fmt::Display>) -> Result<()> {
    items.try_for_each(|item| writeln!(draft.out, "{item}")).doing("write", &draft.path)
}
