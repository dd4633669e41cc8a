//! Shuffled batches whose whole state is a position.
//!
//! Each epoch shuffles the pages, takes them in windows of a few, and shuffles each window's rows.
//! Both shuffles follow from the seed alone, so any position is reached by reading one window.

use twox_hash::XxHash3_64;

use super::{Dataset, Page, PageInfo, PageReader, StoredPage};
use crate::memory::Charge;
use crate::{Error, Result, Value};

/// How many pages' rows are mixed. Stored positions depend on this, and on `shuffled`.
const WINDOW_PAGES: usize = 4;

/// An endless, shuffled walk over a data set, in which each epoch has each row once.
pub struct Cursor {
    dataset: Dataset,
    pages: Vec<PageInfo>,
    seed: u64,
    epoch: u64,
    row: u64,
    window: Option<Window>,
}

struct Window {
    /// The position in the epoch of its first row.
    start: u64,
    pages: Vec<StoredPage>,
    /// Its rows, as a page and a row in it.
    rows: Vec<(u32, u32)>,
    /// The epoch's later pages.
    reader: PageReader,
    _charge: Charge,
}

impl Cursor {
    pub(super) fn new(dataset: Dataset, seed: u64) -> Self {
        Cursor { pages: dataset.page_infos(), dataset, seed, epoch: 0, row: 0, window: None }
    }

    /// The number of finished epochs.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// How many rows of this epoch have been returned.
    pub fn row(&self) -> u64 {
        self.row
    }

    /// The next `rows` rows, or the rest of the epoch if that is fewer. A failure does not move it.
    pub fn next_batch(&mut self, rows: usize) -> Result<Page> {
        let total = self.dataset.rows();
        if total == 0 || rows == 0 {
            return Err(Error::Invalid(format!(
                "cannot take batches of {rows} rows from the {total} of {}",
                self.dataset.name()
            )));
        }
        let (mut batch, end) = (Page::new(), total.min(self.row.saturating_add(rows as u64)));
        for position in self.row..end {
            let window = self.window_at(position)?;
            let (page, row) = window.rows[(position - window.start) as usize];
            batch.push_rows(window.pages[page as usize].view(), row as usize..row as usize + 1);
        }
        if end == total {
            self.seek(self.epoch.wrapping_add(1), 0)?
        } else {
            self.row = end
        }
        Ok(batch)
    }

    /// Moves to a row of an epoch, without reading what lies between.
    pub fn seek(&mut self, epoch: u64, row: u64) -> Result<()> {
        if row > 0 && row >= self.dataset.rows() {
            return Err(Error::Invalid(format!("cannot seek to row {row} of an epoch of {}", self.dataset.rows())));
        }
        if epoch != self.epoch {
            self.window = None;
        }
        (self.epoch, self.row) = (epoch, row);
        Ok(())
    }

    /// Its position, to be put in a [`State`](crate::State).
    pub fn state(&self) -> Value {
        let number = |number: u64| Value::Int(number.cast_signed());
        Value::map([
            ("data", self.dataset.fingerprint().into()),
            ("seed", number(self.seed)),
            ("epoch", number(self.epoch)),
            ("row", number(self.row)),
        ])
    }

    /// Takes the seed and the position from [`Cursor::state`]. It refuses a state of other data.
    pub fn restore(&mut self, state: &Value) -> Result<()> {
        let number = |key| state.get(key).and_then(Value::as_int).map(i64::cast_unsigned);
        let (Some(data), Some(seed), Some(epoch), Some(row)) =
            (state.get("data"), number("seed"), number("epoch"), number("row"))
        else {
            return Err(Error::Invalid(format!("{state} is not a cursor's state")));
        };
        if data.as_text() != Some(&self.dataset.fingerprint()) {
            return Err(Error::Invalid(format!(
                "the saved cursor was on other data than data set {} holds now, or on another page size; \
                 import the original data again, or start a new cursor",
                self.dataset.name()
            )));
        }
        self.seek(epoch, row)?;
        (self.seed, self.window) = (seed, None);
        Ok(())
    }

    fn window_at(&mut self, position: u64) -> Result<&Window> {
        let window = match self.window.take() {
            Some(window) if (window.start..window.start + window.rows.len() as u64).contains(&position) => window,
            old => {
                let follows = old.filter(|old| old.start + old.rows.len() as u64 == position);
                let reader = follows.map(|old| old.reader);
                self.load(position, reader)?
            }
        };
        Ok(self.window.insert(window))
    }

    /// Reads the window that holds `position`. A given `reader` is about to yield its pages.
    fn load(&self, position: u64, mut reader: Option<PageReader>) -> Result<Window> {
        let order = shuffled((0..self.pages.len()).collect(), [self.seed, self.epoch, u64::MAX]);
        let rows_of = |window: &[usize]| window.iter().map(|&page| self.pages[page].rows).sum::<u64>();
        let (mut start, mut rest) = (0, order.as_slice());
        let numbers = loop {
            let window = &rest[..rest.len().min(WINDOW_PAGES)];
            if position < start + rows_of(window) {
                break window;
            }
            (start, rest) = (start + rows_of(window), &rest[window.len()..]);
        };
        let memory: u64 = numbers.iter().map(|&page| self.dataset.memory_of(page)).sum();
        let charge = || self.dataset.counters().charge(memory + rows_of(numbers) * size_of::<(u32, u32)>() as u64);
        let _charge = charge().or_else(|_| {
            // Prefetched pages may have taken the room that a smaller window left.
            reader = None;
            charge()
        })?;
        let mut reader = reader.unwrap_or_else(|| PageReader::new(self.dataset.clone(), rest.to_vec()));
        let pages = reader.by_ref().take(numbers.len()).collect::<Result<Vec<_>>>()?;
        let rows =
            (0..).zip(&pages).flat_map(|(number, page)| (0..page.view().rows() as u32).map(move |row| (number, row)));
        let rows = shuffled(rows.collect(), [self.seed, self.epoch, start]);
        Ok(Window { start, pages, rows, reader, _charge })
    }
}

/// A Fisher-Yates shuffle that draws from XXH3, whose output is fixed for good, unlike a generator crate's.
fn shuffled<T>(mut items: Vec<T>, key: [u64; 3]) -> Vec<T> {
    for last in (1..items.len()).rev() {
        let draw = XxHash3_64::oneshot(bytemuck::cast_slice(&[key[0], key[1], key[2], last as u64]));
        items.swap(last, ((u128::from(draw) * (last as u128 + 1)) >> 64) as usize);
    }
    items
}

impl std::fmt::Debug for Cursor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cursor")
            .field("dataset", &self.dataset)
            .field("epoch", &self.epoch)
            .field("row", &self.row)
            .finish_non_exhaustive()
    }
}
