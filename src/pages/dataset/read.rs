//! Reads and checks one page.

use rkyv::util::AlignedVec;

use super::Dataset;
use crate::format::codec::Record;
use crate::format::records::{self, Checked};
use crate::pages::page::cost;
use crate::pages::{RowInfo, StoredPage};
use crate::store::PackReader;
use crate::{Error, Result};

impl Dataset {
    /// The memory that a page takes once it is read.
    pub(in crate::pages) fn memory_of(&self, page: usize) -> u64 {
        let (format, page) = (self.0.formats[self.shard_of(page)], &self.0.pages[self.1.pages[page].0]);
        cost(page.rows, page.entries) + page.info.extent.len() + format.scratch_bytes(page)
    }

    pub(in crate::pages) fn read_page(
        &self,
        packs: &mut PackReader<'_>,
        page: usize,
        buffer: AlignedVec,
    ) -> Result<StoredPage> {
        let (number, base_row) = self.1.pages[page];
        let record = &self.0.pages[number];
        let matrix =
            self.0.formats[self.shard_of(page)].decode(self.read(packs, number, &record.matrix, buffer)?, record);
        let page =
            StoredPage::new(base_row, matrix.ok_or_else(|| self.malformed(number))?, self.read_info(packs, number)?.0);
        match page.view().rows() as u64 == record.rows && page.view().check().is_ok() {
            true => Ok(page),
            false => Err(self.malformed(number)),
        }
    }

    /// Here and below, `number` counts the pages of the whole data set.
    pub(super) fn read_info(&self, packs: &mut PackReader<'_>, number: usize) -> Result<(RowInfo, Vec<u64>)> {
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
