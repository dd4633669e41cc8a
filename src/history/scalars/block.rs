//! Opens a block of scalars, and reads the values of its segments.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::catalog::{ScalarBody, ScalarRow};
use crate::format::codec::owned;
use crate::format::columns::{self, Columns, Point};
use crate::format::records::{ArchivedParts, Block, ChunkRef, Segment};
use crate::store::Store;
use crate::wait::check_interrupt;
use crate::{Error, Result};

/// A block whose directory has been read.
pub(crate) struct OpenBlock {
    pub row: ScalarRow,
    /// Sorted by name, and then in the order of their logging.
    pub segments: Vec<Segment>,
    /// The chunks of each part, if it lies in a pack.
    parts: Vec<Vec<ChunkRef>>,
    /// The part that was read last, which holds the next name's values too if there are many names.
    last: Mutex<Option<(u32, Arc<Vec<Point>>)>>,
}

impl OpenBlock {
    pub fn new(store: &Store, row: ScalarRow) -> Result<Self> {
        let mut block = OpenBlock { row, segments: Vec::new(), parts: Vec::new(), last: Mutex::default() };
        match &block.row.body {
            ScalarBody::Format1(segment, _) => block.segments.push(segment.clone()),
            ScalarBody::Columns(columns) => {
                if let ArchivedParts::Bundled(bundle) = &columns.parts {
                    let contents = store.blobs.contents(&owned(bundle)).map_err(|error| block.blame(error))?;
                    block.parts = contents.parts.into_iter().map(|(_, chunks)| chunks).collect();
                }
                block.segments = block.decode(store, 0, columns::directory)?;
            }
        }
        Ok(block)
    }

    pub fn attempt(&self) -> u32 {
        self.row.key.1
    }

    /// The segments of one scalar.
    pub fn named(&self, name: &str) -> &[Segment] {
        let from = &self.segments[self.segments.partition_point(|segment| segment.name.as_str() < name)..];
        &from[..from.partition_point(|segment| segment.name == name)]
    }

    /// The values of one of its segments.
    pub fn points(&self, store: &Store, segment: &Segment) -> Result<impl Iterator<Item = Point> + use<>> {
        let last = self.last.lock().clone().filter(|(part, _)| *part == segment.part);
        let points = match (last, &self.row.body) {
            (Some((_, points)), _) => points,
            (None, ScalarBody::Format1(_, block)) => Arc::new(columns::format1_points(block)),
            (None, ScalarBody::Columns(_)) => {
                let points = Arc::new(self.decode(store, segment.part as usize, columns::points)?);
                self.last.lock().insert((segment.part, points)).1.clone()
            }
        };
        match (segment.start as usize, segment.start as usize + segment.count as usize) {
            (start, end) if end <= points.len() => Ok((start..end).map(move |index| points[index])),
            _ => Err(self.nonsense(store)),
        }
    }

    fn decode<T>(&self, store: &Store, part: usize, decode: impl Fn(&[u8]) -> Option<T>) -> Result<T> {
        check_interrupt()?;
        let decoded = match (&self.row.body, self.parts.get(part)) {
            (_, Some(chunks)) => decode(&store.blobs.read_bytes(chunks).map_err(|error| self.blame(error))?),
            (ScalarBody::Columns(block), None) if let ArchivedParts::Inline(parts) = &block.parts => {
                parts.get(part).and_then(|bytes| decode(bytes))
            }
            _ => None,
        };
        decoded.ok_or_else(|| self.nonsense(store))
    }

    fn nonsense(&self, store: &Store) -> Error {
        self.blame(store.db.malformed("a block makes no sense"))
    }

    fn blame(&self, error: Error) -> Error {
        error.within(|| format!("the scalars of steps {} to {}", self.row.min_step, self.row.max_step))
    }
}

/// One block with the values of consecutive ones up to `last_step`. It holds one part of each at a time.
pub(super) fn join(store: &Store, blocks: &[OpenBlock], last_step: u64) -> Result<Option<Block>> {
    let names: BTreeSet<&str> = blocks.iter().flat_map(|block| &block.segments).map(|it| it.name.as_str()).collect();
    let mut columns = Columns::default();
    for name in names {
        for block in blocks {
            for segment in block.named(name).iter().filter(|segment| segment.min_step <= last_step) {
                columns.push(name, segment.gauge, block.points(store, segment)?.filter(|it| it.step <= last_step));
            }
        }
    }
    Ok(columns.finish())
}
