//! Cuts rows into pages, and hands them to the shards.

use std::collections::VecDeque;
use std::sync::Arc;

use super::page::cost;
use super::pool::Pool;
use super::shard::Shard;
use super::{Dataset, Layout, Page, PageView};
use crate::catalog::Row;
use crate::format::codec::hash;
use crate::format::{random_id, records};
use crate::memory::{Charge, Counters};
use crate::store::{Batch, Store};
use crate::warning::Warnings;
use crate::{Error, Result, Warning};

/// A row's entries must fit into one page, and a page into one record.
const MAX_ROW_ENTRIES: u64 = 1 << 26;

/// Writes a data set in bounded memory. Dropped before [`DatasetWriter::finish`], it leaves nothing.
pub struct DatasetWriter {
    store: Arc<Store>,
    counters: Counters,
    warnings: Warnings,
    name: String,
    layout: Layout,
    record: records::Dataset,
    pool: Pool,
    shards: Vec<Shard>,
    /// For the buffer that each shard encodes into.
    charges: Vec<Charge>,
    open: Option<Page>,
    closed_pages: u64,
    /// The fields that the first rows had, and so all must have.
    fields: Option<Vec<&'static str>>,
    last_qid: Option<u64>,
    /// The open page's.
    group_starts: Vec<u64>,
    /// Groups that override the qids: the starts that no page has reached yet, and the sum of the sizes.
    given_groups: Option<(VecDeque<u64>, u64)>,
    least_columns: u64,
}

impl DatasetWriter {
    pub(crate) fn new(
        store: Arc<Store>,
        counters: Counters,
        warnings: Warnings,
        name: &str,
        layout: &Layout,
    ) -> Result<Self> {
        store.db.check_writable()?;
        layout.check()?;
        if name.is_empty() {
            return Err(Error::Invalid("a data set needs a name".into()));
        }
        let shards = layout.shards.iter().map(|format| format.name().into()).collect();
        let mut writer = DatasetWriter {
            pool: Pool::new(
                layout.shards.len().saturating_add(layout.extra_buffers),
                layout.page_bytes,
                counters.clone(),
            ),
            record: records::Dataset {
                id: random_id(),
                fingerprint: [0; 16],
                rows: 0,
                columns: 0,
                entries: 0,
                source: None,
                shards,
            },
            store,
            counters,
            warnings,
            name: name.into(),
            layout: layout.clone(),
            shards: Vec::new(),
            charges: Vec::new(),
            open: None,
            closed_pages: 0,
            fields: None,
            last_qid: None,
            group_starts: Vec::new(),
            given_groups: None,
            least_columns: 0,
        };
        for (shard, &format) in layout.shards.iter().enumerate() {
            let dir = layout.dir_of(shard);
            writer.charges.push(writer.counters.charge(layout.page_bytes)?);
            writer.shards.push(Shard::start(&writer.store, writer.record.id, format, dir, writer.pool.returns())?);
        }
        Ok(writer)
    }

    /// Gives the size of each group, in place of what the qids say. Call it before the first push.
    /// The sizes must sum to the number of rows.
    pub fn set_groups(&mut self, sizes: Vec<u64>) -> Result<()> {
        if self.record.rows > 0 {
            return Err(Error::Invalid("set the groups before the first rows are pushed".into()));
        }
        if sizes.contains(&0) {
            return Err(Error::Invalid("a group needs at least one row".into()));
        }
        self.given_groups = Some(Default::default());
        sizes.into_iter().for_each(|size| self.add_group(size));
        Ok(())
    }

    /// Gives the data set at least this many columns, for a matrix whose last columns are empty.
    pub fn set_columns(&mut self, columns: u64) {
        self.least_columns = columns;
    }

    /// Appends a group, before its first row is pushed.
    pub(crate) fn add_group(&mut self, size: u64) {
        let (starts, sum) = self.given_groups.get_or_insert_default();
        starts.push_back(*sum);
        *sum = sum.saturating_add(size);
    }

    pub(crate) fn set_source(&mut self, source: Option<(records::Hash, u32)>) {
        self.record.source = source;
    }

    /// Appends rows. It waits while the shards are behind and every buffer is out.
    pub fn push(&mut self, rows: PageView<'_>) -> Result<()> {
        self.admit(rows)?;
        let mut start = 0;
        while start < rows.rows() {
            let mut page = match self.open.take() {
                Some(page) => page,
                None => Page { base_row: self.record.rows, ..self.pool.allocate()? },
            };
            let (held_rows, held_entries) = (page.view().rows() as u64, page.entries.len() as u64);
            let is_full_at = |end: usize| {
                let added = rows.offsets[end] - rows.offsets[start];
                cost(held_rows + (end - start) as u64, held_entries + added) >= self.layout.page_bytes
            };
            let full_at = (start + 1..=rows.rows()).find(|&end| is_full_at(end));
            let end = full_at.unwrap_or(rows.rows());
            page.push_rows(rows, start..end);
            self.note_groups((end - start) as u64, rows.info.qids.get(start..end).unwrap_or_default());
            // Counted page by page, since the wait for the next buffer can be interrupted.
            let added = &page.entries[held_entries as usize..];
            let widest = added.iter().map(|entry| entry.index).max();
            self.record.columns = self.record.columns.max(widest.map_or(0, |index| u64::from(index) + 1));
            self.record.entries += added.len() as u64;
            self.record.rows += (end - start) as u64;
            self.open = Some(page);
            if full_at.is_some() {
                self.close_page();
            }
            start = end;
        }
        Ok(())
    }

    /// Makes every page and the data set's record durable, and only then lists the data set.
    pub fn finish(mut self) -> Result<Dataset> {
        if let Some((_, sum)) = self.given_groups.take().filter(|(_, sum)| *sum != self.record.rows) {
            let (name, rows) = (&self.name, self.record.rows);
            return Err(Error::Invalid(format!(
                "the group sizes of data set {name} sum to {sum}, but it has {rows} rows"
            )));
        }
        self.close_page();
        let (mut batch, mut hashes) = (Batch::default(), Vec::new());
        for (records, page_hashes) in Shard::join(std::mem::take(&mut self.shards), self.store.db.root())? {
            batch.extend(records);
            hashes.extend(page_hashes);
        }
        hashes.sort_unstable();
        let mut content: Vec<u8> = hashes.into_iter().flat_map(|(_, hash)| hash).collect();
        if self.least_columns > self.record.columns {
            self.record.columns = self.least_columns;
            content.extend(self.least_columns.to_le_bytes());
        }
        self.record.fingerprint = hash(&content);

        let guard = self.store.commits.lock_as_writer()?;
        let old = self.store.db.read(|view| view.dataset(&self.name))?;
        if let Some(id) = old.as_ref().map(|old| old.id) {
            let pages: Vec<_> = self.store.db.read(|view| view.pages(id).map(|row| Ok(row?.0)).collect())?;
            pages.into_iter().for_each(|number| batch.remove_row(&Row::Page(id, number)));
        }
        batch.put_dataset(&self.name, &self.record);
        crate::placement::note_import(&mut batch, &self.name);
        self.store.db.write(batch)?;
        drop(guard);
        if old.is_some_and(|old| old.fingerprint != self.record.fingerprint) {
            self.warnings.push(Warning::DatasetReplaced { name: self.name.clone() });
        }
        Dataset::open(&self.store, self.counters.clone(), &self.name)
    }

    fn admit(&mut self, rows: PageView<'_>) -> Result<()> {
        self.store.db.check_writable()?;
        rows.check()?;
        if rows.entries.len() as u64 > MAX_ROW_ENTRIES && rows.iter().any(|row| row.len() as u64 > MAX_ROW_ENTRIES) {
            return Err(Error::Invalid(format!("a row may have at most {MAX_ROW_ENTRIES} entries")));
        }
        if rows.rows() > 0 {
            rows.info.check_fields(self.fields.get_or_insert_with(|| rows.info.fields()))?;
        }
        Ok(())
    }

    /// Notes the groups that start in the next `count` rows.
    fn note_groups(&mut self, count: u64, qids: &[u64]) {
        if let Some((starts, _)) = &mut self.given_groups {
            let reached = starts.partition_point(|&start| start < self.record.rows + count);
            return self.group_starts.extend(starts.drain(..reached));
        }
        for (row, &qid) in (self.record.rows..).zip(qids) {
            if self.last_qid.replace(qid) != Some(qid) {
                self.group_starts.push(row);
            }
        }
    }

    fn close_page(&mut self) {
        if let Some(page) = self.open.take() {
            let shard = &self.shards[self.closed_pages as usize % self.shards.len()];
            shard.send((self.closed_pages, page, std::mem::take(&mut self.group_starts)));
            self.closed_pages += 1;
        }
    }
}

impl Drop for DatasetWriter {
    fn drop(&mut self) {
        if self.store.db.check_process().is_ok() {
            // Dropping what the shards wrote unlinks their packs.
            let _ = Shard::join(std::mem::take(&mut self.shards), self.store.db.root());
        } else {
            std::mem::forget(std::mem::take(&mut self.shards));
        }
    }
}

impl std::fmt::Debug for DatasetWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DatasetWriter")
            .field("name", &self.name)
            .field("rows", &self.record.rows)
            .finish_non_exhaustive()
    }
}
