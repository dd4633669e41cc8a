//! The statistics of a timeline's recorded tensors, by tensor and step, in bounded memory.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use lastgood::debugger::TensorRecord;

use super::cache::Cached;
use super::target::Target;

/// Past this, neighbouring columns are merged.
const MAX_CELLS: usize = 1 << 21;

#[derive(Clone, Default)]
pub struct Grid {
    /// In the order in which they were first recorded.
    pub rows: Vec<Row>,
    /// Each is for `2^shift` steps.
    pub columns: BTreeMap<u64, Column>,
    pub shift: u32,
    /// The last step of each rank.
    pub reached: BTreeMap<u32, u64>,
    places: HashMap<(String, u32), usize>,
}

#[derive(Clone)]
pub struct Row {
    pub name: String,
    pub slot: u32,
    pub op: String,
    /// False for a mask, which is infinite by design.
    pub was_finite: bool,
}

#[derive(Clone)]
pub struct Column {
    pub first: u64,
    pub last: u64,
    /// By row. It ends with the last row that it has anything of.
    pub cells: Vec<Cell>,
}

/// The extremes of some records. They are NaN where no element was finite.
#[derive(Clone, Copy)]
pub struct Cell {
    pub abs_mean: f64,
    pub mean: f64,
    pub min: f64,
    pub max: f64,
    pub zero_share: f64,
    /// The first step with a NaN or an infinity.
    pub bad: Option<u64>,
}

impl Cell {
    pub const EMPTY: Cell =
        Cell { abs_mean: f64::NAN, mean: f64::NAN, min: f64::NAN, max: f64::NAN, zero_share: f64::NAN, bad: None };

    fn of(TensorRecord { stats, step, .. }: &TensorRecord) -> Self {
        let bad = (!stats.is_finite()).then_some(*step);
        if stats.zero + stats.negative + stats.positive == 0 {
            return Cell { bad, ..Cell::EMPTY };
        }
        let zero_share = stats.zero as f64 / stats.count as f64;
        Cell { abs_mean: stats.abs_mean, mean: stats.mean, min: stats.min, max: stats.max, zero_share, bad }
    }

    pub fn merge(self, other: &Cell) -> Cell {
        Cell {
            abs_mean: self.abs_mean.max(other.abs_mean),
            mean: if self.mean.is_nan() || other.mean.abs() > self.mean.abs() { other.mean } else { self.mean },
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            zero_share: self.zero_share.max(other.zero_share),
            bad: self.bad.into_iter().chain(other.bad).min(),
        }
    }
}

impl Column {
    fn add(&mut self, row: usize, cell: &Cell) {
        if self.cells.len() <= row {
            self.cells.resize(row + 1, Cell::EMPTY);
        }
        self.cells[row] = self.cells[row].merge(cell);
    }
}

impl Grid {
    /// The grid of one rank, or of all together.
    pub fn of(target: &Target, rank: Option<u32>, steps: RangeInclusive<u64>) -> Result<Arc<Grid>> {
        target.cached(format!("grid {rank:?} {steps:?}"), |old| {
            let mut grid: Grid = old.unwrap_or_default();
            // The last step may have been under way. Adding a record twice changes nothing.
            let from = grid.reached.values().min().copied().unwrap_or(*steps.start());
            for record in target.timeline()?.recordings().tensors(from..=*steps.end())? {
                let record = record?;
                if rank.is_none_or(|rank| rank == record.rank) {
                    grid.add(record);
                }
            }
            Ok(grid)
        })
    }

    pub fn whole(target: &Target, rank: Option<u32>) -> Result<Arc<Grid>> {
        Grid::of(target, rank, 0..=u64::MAX)
    }

    pub fn place(&self, name: &str, slot: u32) -> Option<usize> {
        self.places.get(&(name.into(), slot)).copied()
    }

    fn add(&mut self, record: TensorRecord) {
        let (cell, TensorRecord { name, slot, op, step, rank, .. }) = (Cell::of(&record), record);
        let row = *self.places.entry((name, slot)).or_insert_with_key(|(name, _)| {
            self.rows.push(Row { name: name.clone(), slot, op, was_finite: false });
            self.rows.len() - 1
        });
        self.rows[row].was_finite |= cell.bad.is_none();
        self.reached.insert(rank, step);
        self.column(step, step).add(row, &cell);
        while self.columns.len() > 2 && self.columns.len() * self.rows.len() > MAX_CELLS {
            self.shift += 1;
            for old in std::mem::take(&mut self.columns).into_values() {
                let new = self.column(old.first, old.last);
                old.cells.iter().enumerate().for_each(|(row, cell)| new.add(row, cell));
            }
        }
    }

    fn column(&mut self, first: u64, last: u64) -> &mut Column {
        let new = || Column { first, last, cells: Vec::with_capacity(self.rows.len()) };
        let column = self.columns.entry(first >> self.shift).or_insert_with(new);
        (column.first, column.last) = (column.first.min(first), column.last.max(last));
        column
    }
}

impl Cached for Grid {
    fn bytes(&self) -> usize {
        let names = self.rows.iter().map(|row| 2 * (size_of::<Row>() + row.name.len()));
        let cells = self.columns.values().map(|it| 2 * size_of::<Column>() + it.cells.capacity() * size_of::<Cell>());
        names.chain(cells).sum()
    }
}
