//! The blocks of logged scalars.

use std::collections::BTreeSet;

use super::references::Row;
use crate::Result;
use crate::format::codec::Record;
use crate::format::columns::{SCALARS as KIND, format1_points};
use crate::format::records::{ArchivedParts, Block, ScalarBlock, Segment};
use crate::format::tables::{BLOCKS, SCALARS};
use crate::store::{Batch, View};

/// A rank, an attempt, and a number that rises with each block of the run. A merged block has its last part's number.
pub(crate) type ScalarKey = (u32, u32, u64);

/// A block of scalars, with what its row says of it.
pub(crate) struct ScalarRow {
    pub key: ScalarKey,
    pub count: u64,
    pub min_step: u64,
    pub max_step: u64,
    pub non_finite: bool,
    pub pattern: u64,
    pub body: ScalarBody,
}

pub(crate) enum ScalarBody {
    Columns(Record<Block>),
    /// The values of one name, which make up one segment.
    Format1(Segment, Record<ScalarBlock>),
}

impl ScalarRow {
    fn of_columns(((_, rank, attempt, number), block): ((String, u32, u32, u64), Record<Block>)) -> Self {
        let [count, min_step, max_step, pattern] =
            [block.count, block.min_step, block.max_step, block.pattern].map(|it| it.to_native());
        let (key, non_finite) = ((rank, attempt, number), block.non_finite);
        ScalarRow { key, count, min_step, max_step, non_finite, pattern, body: ScalarBody::Columns(block) }
    }

    fn of_format1(((name, rank, attempt, number), block): ((String, u32, u32, u64), Record<ScalarBlock>)) -> Self {
        let segment = Segment::of(&name, block.gauge, &format1_points(&block));
        let Segment { count, min_step, max_step, infinities, nans, .. } = segment;
        let (key, body) = ((rank, attempt, number), ScalarBody::Format1(segment, block));
        ScalarRow { key, count: count.into(), min_step, max_step, non_finite: infinities + nans > 0, pattern: 0, body }
    }

    pub fn row(&self) -> Row {
        let (rank, attempt, number) = self.key;
        match &self.body {
            ScalarBody::Columns(_) => Row::Block(KIND.into(), rank, attempt, number),
            ScalarBody::Format1(segment, _) => Row::Format1Scalars(segment.name.clone(), rank, attempt, number),
        }
    }

    /// The packs that hold it, and nothing else.
    pub fn packs(&self) -> Vec<u64> {
        match &self.body {
            ScalarBody::Columns(block) if let ArchivedParts::Bundled(bundle) = &block.parts => {
                bundle.packs.iter().map(|pack| pack.0.to_native()).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl View<'_> {
    /// The ranks that have logged scalars in any attempt, ascending.
    pub fn scalar_ranks(self) -> Result<Vec<u32>> {
        let mut ranks: BTreeSet<u32> = self.keys(SCALARS)?.into_iter().map(|(_, rank, ..)| rank).collect();
        let mut from = Some(0);
        while let Some(row) = from.and_then(|from| self.scalar_range((from, 0, 0), (u32::MAX, u32::MAX)).next()) {
            let (rank, ..) = row?.key;
            ranks.insert(rank);
            from = rank.checked_add(1);
        }
        Ok(ranks.into_iter().collect())
    }

    /// A rank's blocks from an attempt and a number on, in the order of their writing.
    ///
    /// With a `name`, it leaves out those that cannot hold it.
    pub fn scalar_rows(self, from: ScalarKey, name: Option<&str>) -> Result<Vec<ScalarRow>> {
        let mut rows = self.scalar_range(from, (from.0, u32::MAX)).collect::<Result<Vec<_>>>()?;
        let of_format1: Box<dyn Iterator<Item = _>> = match name {
            Some(it) => Box::new(self.range(SCALARS, (it.into(), from.0, 0, 0)..=(it.into(), from.0, !0, !0))),
            None => Box::new(self.range(SCALARS, ..)),
        };
        for row in of_format1 {
            let row @ ((_, rank, attempt, number), _) = row?;
            if rank == from.0 && (rank, attempt, number) >= from {
                rows.push(ScalarRow::of_format1(row));
            }
        }
        rows.sort_by_key(|row| row.key);
        Ok(rows)
    }

    /// Those of every rank and attempt.
    pub fn all_scalar_rows(self) -> Result<Vec<ScalarRow>> {
        self.scalar_ranks()?.into_iter().try_fold(Vec::new(), |mut rows, rank| {
            rows.extend(self.scalar_rows((rank, 0, 0), None)?);
            Ok(rows)
        })
    }

    /// The blocks of columns from a key up to the end of a rank's attempt.
    pub fn scalar_range(self, from: ScalarKey, to: (u32, u32)) -> impl DoubleEndedIterator<Item = Result<ScalarRow>> {
        let rows = self.range(BLOCKS, (KIND.into(), from.0, from.1, from.2)..=(KIND.into(), to.0, to.1, u64::MAX));
        rows.map(|row| row.map(ScalarRow::of_columns))
    }
}

impl Batch {
    /// Sets a block. It goes to a pack if it has more than `inline_limit` bytes.
    pub fn put_scalars(&mut self, (rank, attempt, number): ScalarKey, block: Block, inline_limit: usize) {
        self.put_block((KIND.into(), rank, attempt, number), block, inline_limit);
    }
}
