//! A complete data set, and reads of its single pages.

use std::fmt;
use std::sync::Arc;

use rkyv::util::AlignedVec;

use super::page::cost;
use super::{Cursor, PageFormat, PageReader, RowInfo, StoredPage};
use crate::memory::Counters;
use crate::storage::codec::Record;
use crate::storage::packs::PackReader;
use crate::storage::records::{self, Checked};
use crate::storage::tables::{DATASETS, PAGES};
use crate::storage::{RunDir, Store};
use crate::{Error, Result};

/// A stored data set. It needs nothing more of its run's handle, so other threads and forked
/// processes can read it, even after the run is closed.
#[derive(Clone)]
pub struct Dataset(Arc<Inner>);

struct Inner {
    name: String,
    dir: RunDir,
    record: records::Dataset,
    formats: Vec<PageFormat>,
    pages: Vec<records::Page>,
    counters: Counters,
    /// The process that `counters` belong to.
    pid: u32,
}

/// Where a page stands in its data set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageInfo {
    /// The number of rows in earlier pages.
    pub base_row: u64,
    /// Its number of rows.
    pub rows: u64,
    /// Its number of entries.
    pub entries: u64,
    /// The shard that holds it.
    pub shard: usize,
    /// Its size as stored.
    pub bytes: u64,
}

impl Dataset {
    pub(crate) fn open(store: &Store, counters: Counters, name: &str) -> Result<Self> {
        let (record, pages) = store.read(|view| {
            let Some(record) = view.get(DATASETS, &name.to_owned())?.map(|record| record.owned()) else {
                return Err(Error::unknown("data set", name, view.all(DATASETS)?.iter().map(|(name, _)| name)));
            };
            let pages = view.range(PAGES, (record.id, 0)..=(record.id, u64::MAX)).map(|row| Ok(row?.1.owned()));
            Ok((record, pages.collect::<Result<Vec<_>>>()?))
        })?;
        let formats = record.shards.iter().map(|name| name.parse()).collect::<Result<Vec<_>>>()?;
        if formats.is_empty() || pages.iter().map(|page| page.rows).sum::<u64>() != record.rows {
            return Err(store.malformed(&format!("the pages of data set {name} do not add up")));
        }
        let (name, dir, pid) = (name.to_owned(), store.dir().clone(), std::process::id());
        Ok(Dataset(Arc::new(Inner { name, dir, record, formats, pages, counters, pid })))
    }

    /// Its name in its run.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.0.record.rows
    }

    /// The largest index plus one.
    pub fn columns(&self) -> u64 {
        self.0.record.columns
    }

    /// The number of entries.
    pub fn entries(&self) -> u64 {
        self.0.record.entries
    }

    /// A hash of its content and of where its pages end. Formats and shards do not affect it.
    pub fn fingerprint(&self) -> String {
        format!("{:032x}", u128::from_le_bytes(self.0.record.fingerprint))
    }

    /// The format of each shard.
    pub fn shards(&self) -> &[PageFormat] {
        &self.0.formats
    }

    /// Its pages, in order.
    pub fn page_infos(&self) -> Vec<PageInfo> {
        let info = |(number, page): (usize, &records::Page)| PageInfo {
            base_row: page.base_row,
            rows: page.rows,
            entries: page.entries,
            shard: self.shard_of(number),
            bytes: stored_bytes(page),
        };
        self.0.pages.iter().enumerate().map(info).collect()
    }

    /// The labels and the like of all rows. It reads no entries.
    pub fn info(&self) -> Result<RowInfo> {
        let (mut all, mut packs) = (RowInfo::default(), PackReader::new(&self.0.dir));
        for (number, page) in self.0.pages.iter().enumerate() {
            all.push_rows(&self.read_info(&mut packs, number)?.0, 0..page.rows as usize);
        }
        Ok(all)
    }

    /// The row at which each group starts, and then the number of rows. Empty without groups.
    pub fn groups(&self) -> Result<Vec<u64>> {
        let (mut bounds, mut packs) = (Vec::new(), PackReader::new(&self.0.dir));
        for number in 0..self.0.pages.len() {
            bounds.extend(self.read_info(&mut packs, number)?.1);
        }
        bounds.extend((!bounds.is_empty()).then_some(self.rows()));
        Ok(bounds)
    }

    /// Reads the pages in order, ahead of their use.
    pub fn pages(&self) -> PageReader {
        PageReader::new(self.clone(), (0..self.0.pages.len()).collect())
    }

    /// Reads the rows in an order that depends only on the data, `seed` and the epoch.
    pub fn cursor(&self, seed: u64) -> Cursor {
        Cursor::new(self.clone(), seed)
    }

    /// Reads every page, and returns those that are damaged.
    pub(crate) fn check(&self, progress: &dyn Fn(u64)) -> Vec<(usize, Error)> {
        let mut packs = PackReader::new(&self.0.dir);
        let damaged = self.0.pages.iter().enumerate().filter_map(|(number, page)| {
            progress(stored_bytes(page));
            self.read_page(&mut packs, number, AlignedVec::new()).err().map(|error| (number, error))
        });
        damaged.collect()
    }

    pub(super) fn dir(&self) -> &RunDir {
        &self.0.dir
    }

    /// In a forked child the run's counters are the parent's, and their lock may be held for good.
    pub(super) fn counters(&self) -> Counters {
        if self.0.pid == std::process::id() { self.0.counters.clone() } else { Counters::default() }
    }

    pub(super) fn shard_of(&self, page: usize) -> usize {
        page % self.0.formats.len()
    }

    /// The memory that a page takes once it is read.
    pub(super) fn memory_of(&self, page: usize) -> u64 {
        let page = &self.0.pages[page];
        cost(page.rows, page.entries) + page.info.extent.len()
    }

    pub(super) fn read_page(
        &self,
        packs: &mut PackReader<'_>,
        number: usize,
        buffer: AlignedVec,
    ) -> Result<StoredPage> {
        let record = &self.0.pages[number];
        let matrix = self.0.formats[self.shard_of(number)].decode(self.read(packs, number, &record.matrix, buffer)?);
        let page = StoredPage::new(
            record.base_row,
            matrix.ok_or_else(|| self.malformed(number))?,
            self.read_info(packs, number)?.0,
        );
        match page.view().rows() as u64 == record.rows && page.view().check().is_ok() {
            true => Ok(page),
            false => Err(self.malformed(number)),
        }
    }

    fn read_info(&self, packs: &mut PackReader<'_>, number: usize) -> Result<(RowInfo, Vec<u64>)> {
        let page = &self.0.pages[number];
        let record = Record::<records::RowInfo>::new(self.read(packs, number, &page.info, AlignedVec::new())?);
        let info = record.map(|record| RowInfo::from_record(record.owned()));
        info.filter(|(info, _)| info.check(page.rows as usize).is_ok()).ok_or_else(|| self.malformed(number))
    }

    fn read(
        &self,
        packs: &mut PackReader<'_>,
        number: usize,
        part: &Checked,
        mut buffer: AlignedVec,
    ) -> Result<AlignedVec> {
        let len = u32::try_from(part.extent.len()).map_err(|_| self.malformed(number))? as usize;
        buffer.reserve_exact(len.saturating_sub(buffer.len()));
        buffer.resize(len, 0);
        packs.read(&part.extent, &part.hash, &mut buffer).map_err(|error| error.within(|| self.describe(number)))?;
        Ok(buffer)
    }

    fn malformed(&self, number: usize) -> Error {
        Error::damaged(&self.0.dir.root, format!("{} is not a valid page", self.describe(number)))
    }

    fn describe(&self, number: usize) -> String {
        format!("page {number} of data set {}", self.name())
    }
}

fn stored_bytes(page: &records::Page) -> u64 {
    page.matrix.extent.len() + page.info.extent.len()
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({:?}, {} rows, {} columns)", self.name(), self.rows(), self.columns())
    }
}
