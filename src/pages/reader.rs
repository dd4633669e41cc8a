//! Reads pages in a given order, each shard's on its own thread and ahead of their use.

use std::collections::VecDeque;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use rkyv::util::AlignedVec;

use super::format::Decoded;
use super::{Dataset, Page, PageView, RowInfo};
use crate::error::IoContext;
use crate::memory::Charge;
use crate::store::PackReader;
use crate::wait::{POLL, check_interrupt};
use crate::{Error, Result};

const PREFETCH_PER_SHARD: usize = 4;

/// A verified page. A raw one is read in place.
pub struct StoredPage {
    base_row: u64,
    /// Only `None` while it is dropped.
    matrix: Option<Decoded>,
    info: RowInfo,
    /// Takes the buffer back for another page.
    recycle: Option<(Sender<AlignedVec>, u32)>,
}

impl StoredPage {
    pub(super) fn new(base_row: u64, matrix: Decoded, info: RowInfo) -> Self {
        StoredPage { base_row, matrix: Some(matrix), info, recycle: None }
    }

    /// Borrows its rows.
    pub fn view(&self) -> PageView<'_> {
        let (offsets, entries) = match &self.matrix {
            Some(Decoded::InPlace(matrix)) => (&matrix.offsets[..], &matrix.entries[..]),
            Some(Decoded::Expanded(offsets, entries)) => {
                return PageView { base_row: self.base_row, offsets, entries, info: &self.info };
            }
            None => Default::default(),
        };
        // SAFETY: rkyv's little-endian integers have the size and alignment of the native ones, as
        // `check_layout` found when the run was opened, and this crate only builds on little-endian
        // machines. An `Entry` is two 4-byte fields in C order, valid for any bits.
        let (offsets, entries) = unsafe {
            (
                std::slice::from_raw_parts(offsets.as_ptr().cast(), offsets.len()),
                std::slice::from_raw_parts(entries.as_ptr().cast(), entries.len()),
            )
        };
        PageView { base_row: self.base_row, offsets, entries, info: &self.info }
    }

    /// Copies it into a page that can be changed.
    pub fn to_page(&self) -> Page {
        let PageView { base_row, offsets, entries, info } = self.view();
        Page { base_row, offsets: offsets.to_vec(), entries: entries.to_vec(), info: info.clone() }
    }
}

impl Drop for StoredPage {
    fn drop(&mut self) {
        match (self.recycle.take(), self.matrix.take()) {
            (Some((recycle, pid)), matrix) if pid == std::process::id() => {
                if let Some(Decoded::InPlace(matrix)) = matrix {
                    drop(recycle.try_send(matrix.into_buffer()));
                }
            }
            (recycle, _) => std::mem::forget(recycle),
        }
    }
}

/// Yields a data set's pages.
///
/// A page that is damaged, or that the memory limit has no room for, is an error, after which the next page follows.
pub struct PageReader {
    dataset: Dataset,
    order: Vec<usize>,
    /// How many pages have been yielded.
    done: usize,
    prefetch: Option<Prefetch>,
}

type Request = (usize, Sender<Result<StoredPage>>);

struct Prefetch {
    shards: Vec<Option<(Sender<Request>, JoinHandle<()>)>>,
    /// The next pages in order, each with its shard and the charge for its memory.
    pending: VecDeque<(usize, Charge, Receiver<Result<StoredPage>>)>,
    spare: (Sender<AlignedVec>, Receiver<AlignedVec>),
    pid: u32,
}

impl PageReader {
    pub(super) fn new(dataset: Dataset, order: Vec<usize>) -> Self {
        PageReader { dataset, order, done: 0, prefetch: None }
    }

    /// Starts again from the first page.
    pub fn rewind(&mut self) {
        (self.done, self.prefetch) = (0, None);
    }

    fn fetch(&mut self) -> Result<StoredPage> {
        // A forked child has none of the parent's threads.
        self.prefetch.take_if(|prefetch| prefetch.pid != std::process::id());
        let dataset = &self.dataset;
        let prefetch = self.prefetch.get_or_insert_with(|| Prefetch {
            shards: dataset.shards().iter().map(|_| None).collect(),
            pending: VecDeque::new(),
            spare: bounded(1),
            pid: std::process::id(),
        });
        for &page in &self.order[self.done + prefetch.pending.len()..] {
            match prefetch.request(dataset, page) {
                Ok(true) => {}
                Err(error) if prefetch.pending.is_empty() => {
                    self.done += 1;
                    return Err(error);
                }
                // A page that is only read ahead is asked for again later.
                Ok(false) | Err(_) => break,
            }
        }
        let page = loop {
            match prefetch.pending[0].2.recv_timeout(POLL) {
                Ok(page) => break page,
                Err(RecvTimeoutError::Timeout) => check_interrupt()?,
                Err(RecvTimeoutError::Disconnected) => {
                    break Err(Error::Internal {
                        path: self.dataset.dir().root.clone(),
                        detail: "a reader's thread panicked".into(),
                    });
                }
            }
        };
        prefetch.pending.pop_front();
        self.done += 1;
        page
    }
}

impl Iterator for PageReader {
    type Item = Result<StoredPage>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.done < self.order.len()).then(|| self.fetch())
    }
}

impl Prefetch {
    /// Returns false if the shard is far enough ahead.
    fn request(&mut self, dataset: &Dataset, page: usize) -> Result<bool> {
        let shard = dataset.shard_of(page);
        if self.pending.iter().filter(|(other, ..)| *other == shard).count() >= PREFETCH_PER_SHARD {
            return Ok(false);
        }
        let charge = dataset.counters().charge(dataset.memory_of(page))?;
        let (requests, _) = match &mut self.shards[shard] {
            Some(started) => started,
            none => none.insert(start(dataset.clone(), self.spare.clone())?),
        };
        let (reply, answer) = bounded(1);
        let _ = requests.send((page, reply));
        self.pending.push_back((shard, charge, answer));
        Ok(true)
    }
}

fn start(
    dataset: Dataset,
    (recycle, spare): (Sender<AlignedVec>, Receiver<AlignedVec>),
) -> Result<(Sender<Request>, JoinHandle<()>)> {
    let (requests, queue) = unbounded::<Request>();
    let root = dataset.dir().root.clone();
    let thread = std::thread::Builder::new().name("lastgood-pages".into()).spawn(move || {
        let mut packs = PackReader::new(dataset.dir());
        for (number, reply) in queue {
            let mut page = dataset.read_page(&mut packs, number, spare.try_recv().unwrap_or_default());
            if let Ok(page) = &mut page {
                page.recycle = Some((recycle.clone(), std::process::id()));
            }
            if reply.send(page).is_err() {
                break;
            }
        }
    });
    Ok((requests, thread.doing("start a thread for", &root)?))
}

impl Drop for Prefetch {
    fn drop(&mut self) {
        let (pending, shards) = (std::mem::take(&mut self.pending), std::mem::take(&mut self.shards));
        if self.pid != std::process::id() {
            return std::mem::forget((pending, shards, self.spare.clone()));
        }
        drop(pending);
        for (requests, thread) in shards.into_iter().flatten() {
            drop(requests);
            let _ = thread.join();
        }
    }
}

impl std::fmt::Debug for PageReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PageReader").field("dataset", &self.dataset).field("done", &self.done).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for StoredPage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StoredPage")
            .field("base_row", &self.base_row)
            .field("rows", &self.view().rows())
            .finish_non_exhaustive()
    }
}
