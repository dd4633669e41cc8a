//! Turns the cells of a matrix into pages.

use std::path::Path;

use super::Column;
use crate::Result;
use crate::exchange::files::fault;
use crate::pages::{Entry, Page};
use crate::wait::check_interrupt;

pub(super) const BATCH_ITEMS: usize = 1 << 20;
/// A row is held in memory whole.
pub(super) const MAX_ROW_ENTRIES: usize = 1 << 24;

/// Gathers a matrix's rows into batches, and takes the label column out.
pub(super) struct Rows<'a, F> {
    path: &'a Path,
    label: Option<usize>,
    batch: Page,
    done: usize,
    consume: F,
}

impl<'a, F: FnMut(Page) -> Result<()>> Rows<'a, F> {
    pub fn new(path: &'a Path, label: Option<&Column>, columns: usize, consume: F) -> Result<Self> {
        let label = match label {
            None | Some(Column::None) => None,
            Some(Column::Number(number)) if *number < columns => Some(*number),
            Some(_) => {
                return Err(fault(
                    path,
                    None,
                    format!("give the label as the number, from 0, of one of its {columns} columns"),
                ));
            }
        };
        Ok(Rows { path, label, batch: Page::new(), done: 0, consume })
    }

    /// `absent` is the label of a row that has no entry in the label column.
    pub fn push(&mut self, cells: impl Iterator<Item = (usize, f64)>, absent: Option<f32>) -> Result<()> {
        let (mut label, row) = (absent, self.done);
        for (column, wide) in cells {
            let value = wide as f32;
            if value.is_infinite() && wide.is_finite() {
                let detail = format!("the value {wide:e} at [{row}, {column}] is too large for a 32-bit float");
                return Err(fault(self.path, None, detail));
            }
            if self.label == Some(column) {
                label = Some(value);
            } else {
                let index = column - usize::from(self.label.is_some_and(|label| label < column));
                self.batch.entries.push(Entry { index: index as u32, value });
            }
        }
        if let Some(column) = self.label {
            let missing = || fault(self.path, None, format!("the label at [{row}, {column}] is missing"));
            self.batch.info.labels.push(label.ok_or_else(missing)?);
        }
        self.batch.offsets.push(self.batch.entries.len() as u64);
        self.done += 1;
        if self.batch.entries.len() + self.batch.offsets.len() >= BATCH_ITEMS {
            check_interrupt()?;
            (self.consume)(std::mem::take(&mut self.batch))?;
        }
        Ok(())
    }

    /// Returns the number of columns without the label's.
    pub fn finish(mut self, columns: usize) -> Result<u64> {
        (self.consume)(self.batch).map(|()| (columns - usize::from(self.label.is_some())) as u64)
    }
}
