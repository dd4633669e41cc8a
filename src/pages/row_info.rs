//! What is known of rows besides their entries.

use std::ops::Range;

use crate::format::records;
use crate::{Error, Result};

/// Labels, weights and the like. Each list is empty, or has an item for every row.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct RowInfo {
    /// The labels: one for each row, or the rows' lists one after another.
    pub labels: Vec<f32>,
    /// With label lists, where in `labels` each row's list ends.
    pub label_ends: Vec<u64>,
    /// The rows' weights.
    pub weights: Vec<f32>,
    /// The predictions that boosting starts from.
    pub base_margins: Vec<f32>,
    /// The rows' query ids.
    pub qids: Vec<u64>,
}

impl RowInfo {
    /// The names of the fields that the rows have.
    pub(super) fn fields(&self) -> Vec<&'static str> {
        self.lengths().into_iter().filter(|(_, len)| *len > 0).map(|(name, _)| name).collect()
    }

    /// Fails unless these rows have the fields of earlier ones.
    pub(super) fn check_fields(&self, earlier: &[&str]) -> Result<()> {
        match self.fields() {
            fields if fields == earlier => Ok(()),
            fields => Err(Error::Invalid(format!("these rows have {fields:?}, but earlier rows have {earlier:?}"))),
        }
    }

    fn lengths(&self) -> [(&'static str, usize); 5] {
        [
            ("labels", if self.label_ends.is_empty() { self.labels.len() } else { 0 }),
            ("label lists", self.label_ends.len()),
            ("weights", self.weights.len()),
            ("base margins", self.base_margins.len()),
            ("qids", self.qids.len()),
        ]
    }

    pub(super) fn check(&self, rows: usize) -> Result<()> {
        if let Some((name, len)) = self.lengths().into_iter().find(|(_, len)| *len != 0 && *len != rows) {
            return Err(Error::Invalid(format!("there are {len} {name} for {rows} rows")));
        }
        if !self.label_ends.is_sorted() || self.label_ends.last().is_some_and(|&end| end != self.labels.len() as u64) {
            return Err(Error::Invalid("the ends of the label lists do not fit the labels".into()));
        }
        Ok(())
    }

    pub(crate) fn push_rows(&mut self, from: &RowInfo, rows: Range<usize>) {
        fn copy<T: Copy>(to: &mut Vec<T>, from: &[T], range: &Range<usize>) {
            to.extend_from_slice(from.get(range.clone()).unwrap_or_default());
        }
        let mut labels = rows.clone();
        if !from.label_ends.is_empty() {
            let start_of = |row: usize| row.checked_sub(1).map_or(0, |before| from.label_ends[before]);
            let (start, held) = (start_of(rows.start), self.labels.len() as u64);
            self.label_ends.extend(from.label_ends[rows.clone()].iter().map(|end| end - start + held));
            labels = start as usize..start_of(rows.end) as usize;
        }
        copy(&mut self.labels, &from.labels, &labels);
        copy(&mut self.weights, &from.weights, &rows);
        copy(&mut self.base_margins, &from.base_margins, &rows);
        copy(&mut self.qids, &from.qids, &rows);
    }

    pub(super) fn clear(&mut self) {
        *self = RowInfo::default();
    }

    pub(super) fn into_record(self, group_starts: Vec<u64>) -> records::RowInfo {
        let RowInfo { labels, label_ends, weights, base_margins, qids } = self;
        records::RowInfo { labels, label_ends, weights, base_margins, qids, group_starts }
    }

    /// Also returns the rows at which groups start.
    pub(super) fn from_record(record: records::RowInfo) -> (Self, Vec<u64>) {
        let records::RowInfo { labels, label_ends, weights, base_margins, qids, group_starts } = record;
        (RowInfo { labels, label_ends, weights, base_margins, qids }, group_starts)
    }
}
