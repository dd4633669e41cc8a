//! Holds logged scalars until a flush turns them into a block.
//!
//! Logging only appends. The sorting and the compression are left to the flush, outside the log's lock.

use std::collections::HashMap;
use std::sync::Arc;

use crate::format::columns::{Columns, FULL_BLOCK_VALUES, Point};
use crate::format::now_ms;
use crate::format::records::Block;

/// Values are held in pages, so that no call has to move those of earlier ones.
const PAGE_VALUES: usize = 2048;
/// The memory that a value takes while it waits.
pub(crate) const VALUE_BYTES: usize = size_of::<Logged>();

#[derive(Clone, Copy)]
struct Logged {
    /// A place in `names`.
    name: u32,
    gauge: bool,
    point: Point,
}

/// Values in the order of their logging.
#[derive(Default)]
pub(crate) struct Pending {
    /// Each with its rank.
    names: Arc<Vec<(u32, Arc<str>)>>,
    /// Each with its attempt.
    pages: Vec<(u32, Vec<Logged>)>,
}

#[derive(Default)]
pub(crate) struct ScalarLog {
    /// By rank and name.
    ids: HashMap<u32, HashMap<Arc<str>, u32>>,
    pending: Pending,
}

impl ScalarLog {
    pub fn push<N: AsRef<str>>(&mut self, (rank, attempt): (u32, u32), step: u64, values: &[(N, f64)], gauge: bool) {
        let (ids, Pending { names, pages }, time_ms) = (self.ids.entry(rank).or_default(), &mut self.pending, now_ms());
        for (name, value) in values {
            let name = ids.get(name.as_ref()).copied().unwrap_or_else(|| {
                let (id, name) = (names.len() as u32, Arc::<str>::from(name.as_ref()));
                Arc::make_mut(names).push((rank, name.clone()));
                *ids.entry(name).or_insert(id)
            });
            let page = match pages.last_mut().filter(|(own, page)| *own == attempt && page.len() < PAGE_VALUES) {
                Some((_, page)) => page,
                None => &mut pages.push_mut((attempt, Vec::with_capacity(PAGE_VALUES))).1,
            };
            page.push(Logged { name, gauge, point: Point { step, value: *value, time_ms } });
        }
    }

    pub fn take(&mut self) -> Pending {
        Pending { names: self.pending.names.clone(), pages: std::mem::take(&mut self.pending.pages) }
    }
}

impl Pending {
    /// Calls `emit` with a block for each rank and attempt, or with several if it has many values.
    pub fn encode(self, mut emit: impl FnMut((u32, u32), Block)) {
        let attempts = self.pages.chunk_by(|(one, _), (next, _)| one == next);
        for pages in attempts.flat_map(|pages| pages.chunks(FULL_BLOCK_VALUES as usize / PAGE_VALUES)) {
            let mut by_name = vec![Vec::new(); self.names.len()];
            pages.iter().flat_map(|(_, page)| page).for_each(|logged| by_name[logged.name as usize].push(logged));
            let mut named: Vec<_> = self.names.iter().zip(by_name).filter(|(_, values)| !values.is_empty()).collect();
            named.sort_unstable_by_key(|(name, _)| *name);
            for of_rank in named.chunk_by(|((one, _), _), ((next, _), _)| one == next) {
                let mut columns = Columns::default();
                for ((_, name), values) in of_rank {
                    for alike in values.chunk_by(|one, next| one.gauge == next.gauge) {
                        columns.push(name, alike[0].gauge, alike.iter().map(|logged| logged.point));
                    }
                }
                columns.finish().into_iter().for_each(|block| emit((of_rank[0].0.0, pages[0].0), block));
            }
        }
    }
}

/// The blocks for whole scalars, which come by ascending name.
pub(crate) fn blocks_of<'a>(scalars: impl Iterator<Item = (&'a String, &'a Vec<Point>)>) -> Vec<Block> {
    let (mut blocks, mut columns, mut room) = (Vec::new(), Columns::default(), FULL_BLOCK_VALUES as usize);
    for (name, points) in scalars {
        let mut rest = &points[..];
        while let Some(part) = rest.split_off(..rest.len().min(room)).filter(|part| !part.is_empty()) {
            columns.push(name, false, part.iter().copied());
            room -= part.len();
            if room == 0 {
                blocks.extend(std::mem::take(&mut columns).finish());
                room = FULL_BLOCK_VALUES as usize;
            }
        }
    }
    blocks.into_iter().chain(columns.finish()).collect()
}
