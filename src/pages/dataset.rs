//! A complete data set.

mod read;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use rkyv::util::AlignedVec;

use super::selection::Selection;
use super::{Cursor, PageFormat, PageReader, RowInfo, StoredPage};
use crate::format::records::{self, Extent};
use crate::memory::Counters;
use crate::store::{PackReader, RunDir, Store};
use crate::{Error, Result};

/// A stored data set. It needs nothing more of its run's handle, so other threads and forked
/// processes can read it, even after the run is closed.
#[derive(Clone)]
pub struct Dataset(Arc<Inner>, Arc<Selection>);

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
        let (record, pages) = store.db.read(|view| {
            let Some(record) = view.dataset(name)? else {
                return Err(Error::unknown("data set", name, view.dataset_names()?));
            };
            let pages = view.pages(record.id).map(|row| Ok(row?.1.owned()));
            Ok((record, pages.collect::<Result<Vec<_>>>()?))
        })?;
        let formats = record.shards.iter().map(|name| name.parse()).collect::<Result<Vec<_>>>()?;
        if formats.is_empty() || pages.iter().map(|page| page.rows).sum::<u64>() != record.rows {
            return Err(store.db.malformed(&format!("the pages of data set {name} do not add up")));
        }
        let (name, dir, pid) = (name.to_owned(), store.db.dir().clone(), std::process::id());
        let all = Selection::new(&record, &pages, vec![true; formats.len()]);
        Ok(Dataset(Arc::new(Inner { name, dir, record, formats, pages, counters, pid }), Arc::new(all)))
    }

    /// A view of only these shards' pages, which may be none.
    ///
    /// Its pages and rows are numbered from 0, and its columns and shards are those of the whole.
    /// Unless it has every shard, it has a fingerprint of its own. A view of a view can only narrow it.
    pub fn with_shards(&self, shards: &[usize]) -> Result<Dataset> {
        let mut chosen = vec![false; self.0.formats.len()];
        for &shard in shards {
            if self.1.shards.get(shard) != Some(&true) {
                return Err(Error::unknown("shard", shard, (0..chosen.len()).filter(|&known| self.1.shards[known])));
            }
            chosen[shard] = true;
        }
        Ok(Dataset(self.0.clone(), Arc::new(Selection::new(&self.0.record, &self.0.pages, chosen))))
    }

    /// Its name in its run.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.1.rows
    }

    /// The largest index plus one, or more if the source declared more columns.
    pub fn columns(&self) -> u64 {
        self.0.record.columns
    }

    /// The number of entries.
    pub fn entries(&self) -> u64 {
        self.1.entries
    }

    /// A hash of its content and of where its pages end. Formats and shards do not affect it.
    pub fn fingerprint(&self) -> String {
        format!("{:032x}", u128::from_le_bytes(self.1.fingerprint))
    }

    /// The format of each shard.
    pub fn shards(&self) -> &[PageFormat] {
        &self.0.formats
    }

    /// The file that holds each shard's bytes. `None` if it has no pages, or only ones so small that they are inline.
    pub fn shard_paths(&self) -> Vec<Option<PathBuf>> {
        let path = |shard| {
            let pages = self.0.pages.iter().skip(shard).step_by(self.0.formats.len());
            pages.flat_map(|page| [&page.matrix, &page.info]).find_map(|part| match part.extent {
                Extent::Packed { pack, .. } => Some(self.0.dir.pack_target(pack)),
                Extent::Inline(_) => None,
            })
        };
        (0..self.0.formats.len()).map(path).collect()
    }

    /// Its pages, in order.
    pub fn page_infos(&self) -> Vec<PageInfo> {
        let info = |&(number, base_row): &(usize, u64)| {
            let page = &self.0.pages[number];
            PageInfo {
                base_row,
                rows: page.rows,
                entries: page.entries,
                shard: number % self.0.formats.len(),
                bytes: stored_bytes(page),
            }
        };
        self.1.pages.iter().map(info).collect()
    }

    /// The labels and the like of all rows. It reads no entries.
    pub fn info(&self) -> Result<RowInfo> {
        let (mut all, mut packs) = (RowInfo::default(), PackReader::new(&self.0.dir));
        for &(number, _) in &self.1.pages {
            all.push_rows(&self.read_info(&mut packs, number)?.0, 0..self.0.pages[number].rows as usize);
        }
        Ok(all)
    }

    /// The row at which each group starts, and then the number of rows. Empty without groups.
    ///
    /// In a view of some shards, a group is cut where a page of another shard is left out.
    pub fn groups(&self) -> Result<Vec<u64>> {
        let (mut bounds, mut packs) = (Vec::new(), PackReader::new(&self.0.dir));
        let mut follows = None;
        for &(number, base_row) in &self.1.pages {
            let (info, starts) = self.read_info(&mut packs, number)?;
            // The first group starts in the first page, which is read only if this one leaves a doubt.
            if follows.is_none()
                && starts.is_empty()
                && info.qids.is_empty()
                && self.read_info(&mut packs, 0)?.1.is_empty()
            {
                return Ok(bounds);
            }
            bounds.extend((follows != Some(number)).then_some(base_row));
            bounds.extend(starts.iter().map(|start| start.saturating_sub(self.0.pages[number].base_row) + base_row));
            follows = Some(number + 1);
        }
        bounds.dedup();
        bounds.extend((!bounds.is_empty()).then_some(self.rows()));
        Ok(bounds)
    }

    /// Reads one page.
    pub fn page(&self, number: usize) -> Result<StoredPage> {
        if number >= self.1.pages.len() {
            return Err(Error::unknown("page", number, 0..self.1.pages.len()));
        }
        let _charge = self.counters().charge(self.memory_of(number))?;
        self.read_page(&mut PackReader::new(&self.0.dir), number, AlignedVec::new())
    }

    /// Reads the pages in order, ahead of their use.
    pub fn pages(&self) -> PageReader {
        PageReader::new(self.clone(), (0..self.1.pages.len()).collect())
    }

    /// Reads the rows in an order that depends only on the data, `seed` and the epoch.
    pub fn cursor(&self, seed: u64) -> Cursor {
        Cursor::new(self.clone(), seed)
    }

    /// Reads every page, and returns those that are damaged.
    pub(crate) fn check(&self, progress: &dyn Fn(u64)) -> Vec<(usize, Error)> {
        let mut packs = PackReader::new(&self.0.dir);
        let damaged = self.1.pages.iter().enumerate().filter_map(|(number, &(stored, _))| {
            progress(stored_bytes(&self.0.pages[stored]));
            self.read_page(&mut packs, number, AlignedVec::new()).err().map(|error| (number, error))
        });
        damaged.collect()
    }

    /// The hash of the import that made it, and that import's index base.
    pub(crate) fn source(&self) -> Option<(records::Hash, u32)> {
        self.0.record.source
    }

    pub(super) fn dir(&self) -> &RunDir {
        &self.0.dir
    }

    /// In a forked child the run's counters are the parent's, and their lock may be held for good.
    pub(super) fn counters(&self) -> Counters {
        if self.0.pid == std::process::id() { self.0.counters.clone() } else { Counters::default() }
    }

    pub(super) fn shard_of(&self, page: usize) -> usize {
        self.1.pages[page].0 % self.0.formats.len()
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
