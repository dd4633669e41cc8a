//! Gives items to ranks: a feasible start, then moves and swaps while they help.
//!
//! It uses only integers and fixed orders, so every host reaches the same result.

use std::cmp::Reverse;

/// A load within one part in this many of the mean counts as balanced.
const SLACK: u128 = 10;
/// Bounds the time. Every pass leaves a valid assignment.
const MAX_PASSES: usize = 64;

pub(super) struct Item {
    pub bytes: u64,
    /// How well each rank suits it; `None` bars the rank. At least one rank is allowed.
    pub scores: Vec<Option<u128>>,
}

/// The rank of each item, or else a rank that is left without bytes.
pub(super) fn assign(items: &[Item], ranks: usize) -> Result<Vec<usize>, usize> {
    let mut order: Vec<usize> = (0..items.len()).collect();
    order.sort_by_key(|&item| (items[item].scores.iter().flatten().count(), Reverse(items[item].bytes)));
    let mut first = vec![None; items.len()];
    for rank in 0..ranks {
        if !feed(rank, items, &order, &mut first, &mut vec![false; items.len()]) && ranks > 1 {
            return Err(rank);
        }
    }
    let total = items.iter().map(|item| u128::from(item.bytes)).sum();
    let mut search = Search { items, owners: vec![0; items.len()], loads: vec![0; ranks], total };
    order.sort_by_key(|&item| first[item].is_none());
    for item in order {
        let allowed = (0..ranks).filter(|&rank| items[item].scores[rank].is_some());
        let rank = first[item].or(allowed.min_by_key(|&rank| search.loads[rank])).unwrap_or_default();
        search.owners[item] = rank;
        search.loads[rank] += items[item].bytes;
    }
    for _ in 0..MAX_PASSES {
        if !search.pass() {
            break;
        }
    }
    Ok(search.owners)
}

/// Finds a rank one item with bytes, if need be by finding another for that item's owner: bipartite matching.
fn feed(rank: usize, items: &[Item], order: &[usize], owners: &mut [Option<usize>], seen: &mut [bool]) -> bool {
    let fits = |item: &usize| items[*item].bytes > 0 && items[*item].scores[rank].is_some();
    let free = order.iter().copied().filter(fits).find(|&item| owners[item].is_none());
    let found = free.or_else(|| {
        order.iter().copied().filter(fits).find(|&item| {
            !std::mem::replace(&mut seen[item], true)
                && owners[item].is_some_and(|owner| feed(owner, items, order, owners, seen))
        })
    });
    found.inspect(|&item| owners[item] = Some(rank)).is_some()
}

struct Search<'a> {
    items: &'a [Item],
    owners: Vec<usize>,
    loads: Vec<u64>,
    total: u128,
}

impl Search<'_> {
    fn pass(&mut self) -> bool {
        let mut improved = false;
        for item in 0..self.items.len() {
            for rank in 0..self.loads.len() {
                improved |= self.trade(item, rank, None).is_some();
            }
            for other in 0..item {
                improved |= self.trade(item, self.owners[other], Some(other)).is_some();
            }
        }
        improved
    }

    /// Moves an item to a rank, perhaps in exchange for one of that rank's, if that is allowed and better.
    fn trade(&mut self, item: usize, to: usize, back: Option<usize>) -> Option<()> {
        let from = Some(self.owners[item]).filter(|&from| from != to)?;
        let score = |there: usize, here: usize| {
            Some(self.items[item].scores[there]? + back.map_or(Some(0), |back| self.items[back].scores[here])?)
        };
        let (sent, returned) = (self.items[item].bytes, back.map_or(0, |back| self.items[back].bytes));
        let before = [self.loads[from], self.loads[to]];
        let after = [before[0] - sent + returned, before[1] - returned + sent];
        if after.contains(&0) || self.cost(after, score(to, from)?) >= self.cost(before, score(from, to)?) {
            return None;
        }
        [self.loads[from], self.loads[to]] = after;
        self.owners[item] = to;
        if let Some(back) = back {
            self.owners[back] = from;
        }
        Some(())
    }

    /// First the imbalance beyond the slack, then the affinities, then the imbalance that remains.
    fn cost(&self, loads: [u64; 2], score: u128) -> (u128, Reverse<u128>, u64) {
        let off = |load: u64| (u128::from(load) * self.loads.len() as u128).abs_diff(self.total);
        let excess = loads.iter().map(|&load| off(load).saturating_sub(self.total / SLACK)).sum();
        (excess, Reverse(score), loads[0].abs_diff(loads[1]))
    }
}
