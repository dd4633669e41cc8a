//! A page of compressed sparse rows, owned or borrowed.

use std::ops::Range;

use super::RowInfo;
use crate::{Error, Result};

/// One stored value of a row.
///
/// Its layout is that of a raw page and never changes, so `bytemuck` can cast entries to and from bytes.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Entry {
    /// Its column.
    pub index: u32,
    /// Its value.
    pub value: f32,
}

impl From<(u32, f32)> for Entry {
    fn from((index, value): (u32, f32)) -> Self {
        Entry { index, value }
    }
}

/// Rows in memory: a page that is being built, or a batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Page {
    pub(crate) base_row: u64,
    pub(crate) offsets: Vec<u64>,
    pub(crate) entries: Vec<Entry>,
    /// The rows' labels and the like.
    pub info: RowInfo,
}

/// A borrowed page.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PageView<'a> {
    /// The number of rows in earlier pages.
    pub base_row: u64,
    /// Where each row starts in `entries`, and where the last one ends.
    pub offsets: &'a [u64],
    /// The rows' entries, one row after another.
    pub entries: &'a [Entry],
    /// The rows' labels and the like.
    pub info: &'a RowInfo,
}

impl Default for Page {
    fn default() -> Self {
        Page { base_row: 0, offsets: vec![0], entries: Vec::new(), info: RowInfo::default() }
    }
}

impl Page {
    /// A page without rows.
    pub fn new() -> Self {
        Self::default()
    }

    /// A page from its parts. The offsets start at 0, never fall, and end at the number of entries.
    pub fn from_parts(base_row: u64, offsets: Vec<u64>, entries: Vec<Entry>) -> Result<Self> {
        if !offsets_fit(&offsets, entries.len()) {
            return Err(Error::Invalid(
                "a page's offsets must start at 0, never fall, and end at its number of entries".into(),
            ));
        }
        Ok(Page { base_row, offsets, entries, info: RowInfo::default() })
    }

    /// Appends a row's entries. Its label and the like go into [`Page::info`].
    pub fn push_row(&mut self, entries: impl IntoIterator<Item = impl Into<Entry>>) {
        self.entries.extend(entries.into_iter().map(Into::into));
        self.offsets.push(self.entries.len() as u64);
    }

    /// Borrows it.
    pub fn view(&self) -> PageView<'_> {
        PageView { base_row: self.base_row, offsets: &self.offsets, entries: &self.entries, info: &self.info }
    }

    /// Appends some of another page's rows, with their info.
    pub(crate) fn push_rows(&mut self, from: PageView<'_>, rows: Range<usize>) {
        let (start, end) = (from.offsets[rows.start], from.offsets[rows.end]);
        let held = self.entries.len() as u64;
        self.offsets.extend(from.offsets[rows.start + 1..=rows.end].iter().map(|offset| offset - start + held));
        self.entries.extend_from_slice(&from.entries[start as usize..end as usize]);
        self.info.push_rows(from.info, rows);
    }

    /// Empties it, and keeps its memory.
    pub(crate) fn clear(&mut self) {
        self.offsets.truncate(1);
        self.entries.clear();
        self.info.clear();
    }
}

impl<'a> PageView<'a> {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    /// The entries of each row in turn.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'a [Entry]> + use<'a> {
        let entries = self.entries;
        self.offsets.windows(2).map(move |ends| &entries[ends[0] as usize..ends[1] as usize])
    }

    /// The size that decides when a page closes: 8 bytes for each offset and each entry.
    pub fn cost(&self) -> u64 {
        cost(self.rows() as u64, self.entries.len() as u64)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !offsets_fit(self.offsets, self.entries.len()) {
            return Err(Error::Invalid("a page's offsets do not fit its entries".into()));
        }
        self.info.check(self.rows())
    }
}

pub(super) fn cost(rows: u64, entries: u64) -> u64 {
    8 * (rows + 1 + entries)
}

fn offsets_fit(offsets: &[u64], entries: usize) -> bool {
    offsets.first() == Some(&0) && offsets.last() == Some(&(entries as u64)) && offsets.is_sorted()
}
