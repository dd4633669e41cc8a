//! Joins, transposes and sorts pages.

use std::cmp::Ordering;

use super::{Entry, Page, PageView};
use crate::{Error, Result};

impl Page {
    /// Appends rows, with their labels and the like. They must have the fields that its rows have.
    pub fn push(&mut self, rows: PageView<'_>) -> Result<()> {
        self.view().check()?;
        rows.check()?;
        if self.view().rows() > 0 && rows.rows() > 0 {
            rows.info.check_fields(&self.info.fields())?;
        }
        self.push_rows(rows, 0..rows.rows());
        Ok(())
    }

    /// A page with one line for each of `columns` columns, and no labels or the like.
    ///
    /// A line's entries are in row order, and their index is the base row plus the row.
    pub fn transposed(&self, columns: usize) -> Result<Page> {
        let view = self.view();
        if view.base_row.saturating_add(view.rows() as u64) > 1 << 32 {
            return Err(Error::Invalid("cannot transpose rows whose numbers do not fit in 32 bits".into()));
        }
        if let Some(entry) = self.entries.iter().find(|entry| entry.index as usize >= columns) {
            return Err(Error::Invalid(format!("cannot transpose index {} into {columns} columns", entry.index)));
        }
        let mut offsets = bytemuck::try_zeroed_vec::<u64>(columns.saturating_add(1))
            .map_err(|()| Error::Invalid(format!("there is no memory to transpose into {columns} columns")))?;
        self.entries.iter().for_each(|entry| offsets[entry.index as usize + 1] += 1);
        // Each column's end holds its start for now, and moves to its place as the column fills.
        let mut total = 0;
        for end in &mut offsets[1..] {
            total += std::mem::replace(end, total);
        }
        let mut entries = vec![Entry { index: 0, value: 0.0 }; self.entries.len()];
        for (row, line) in view.iter().enumerate() {
            for entry in line {
                let end = &mut offsets[entry.index as usize + 1];
                entries[*end as usize] = Entry { index: (view.base_row + row as u64) as u32, value: entry.value };
                *end += 1;
            }
        }
        Ok(Page { offsets, entries, ..Page::new() })
    }

    /// Appends to each line of a transposed page the same line of another.
    ///
    /// Both need the same number of lines, unless this page has none yet.
    pub fn push_columns(&mut self, other: PageView<'_>) -> Result<()> {
        other.check()?;
        match self.view().rows() {
            0 => return self.push(other),
            columns if columns == other.rows() => {}
            columns => {
                return Err(Error::Invalid(format!("cannot join {} columns to a page of {columns}", other.rows())));
            }
        }
        let mut entries = Vec::with_capacity(self.entries.len() + other.entries.len());
        for (own, added) in self.view().iter().zip(other.iter()) {
            entries.extend_from_slice(own);
            entries.extend_from_slice(added);
        }
        self.entries = entries;
        self.offsets.iter_mut().zip(other.offsets).for_each(|(own, added)| *own += added);
        Ok(())
    }

    /// Orders each line by index.
    pub fn sort_by_index(&mut self) {
        self.sort_lines(|a, b| a.index.cmp(&b.index));
    }

    /// Orders each line by value, with NaN last, and equal values by index.
    pub fn sort_by_value(&mut self) {
        self.sort_lines(|a, b| {
            let by_value = a.value.partial_cmp(&b.value).unwrap_or_else(|| a.value.is_nan().cmp(&b.value.is_nan()));
            by_value.then(a.index.cmp(&b.index))
        });
    }

    fn sort_lines(&mut self, order: impl Fn(&Entry, &Entry) -> Ordering) {
        for ends in self.offsets.windows(2) {
            self.entries[ends[0] as usize..ends[1] as usize].sort_by(&order);
        }
    }
}
