//! A tensor's statistics and hash.

use super::TensorView;
use super::tally::Tally;
use crate::format::codec::hash;
use crate::threads;

/// The bytes that are hashed and then tallied while they are in the cache. Stored hashes depend on it.
const PIECE: usize = 128 << 10;

/// What is known of a tensor without its values.
///
/// The signs, extremes and means are over the finite elements, and 0 if there are none.
/// For bools, `positive` counts the true and `zero` the false.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// The number of elements.
    pub count: u64,
    /// How many are NaN.
    pub nan: u64,
    /// How many are positive infinity.
    pub pos_inf: u64,
    /// How many are negative infinity.
    pub neg_inf: u64,
    /// How many are zero, of either sign.
    pub zero: u64,
    /// How many are below zero.
    pub negative: u64,
    /// How many are above zero.
    pub positive: u64,
    /// The least.
    pub min: f64,
    /// The greatest.
    pub max: f64,
    /// Their mean.
    pub mean: f64,
    /// The mean of their absolute values.
    pub abs_mean: f64,
}

impl Stats {
    pub(crate) fn of_number(x: f64) -> Self {
        let (finite, is) = (if x.is_finite() { x } else { 0.0 }, u64::from);
        Stats {
            count: 1,
            nan: is(x.is_nan()),
            pos_inf: is(x == f64::INFINITY),
            neg_inf: is(x == f64::NEG_INFINITY),
            zero: is(x == 0.0),
            negative: is(finite < 0.0),
            positive: is(finite > 0.0),
            min: finite,
            max: finite,
            mean: finite,
            abs_mean: finite.abs(),
        }
    }

    pub(super) fn finite(&self) -> u64 {
        self.zero + self.negative + self.positive
    }

    /// Whether there is no NaN and no infinity.
    pub fn is_finite(&self) -> bool {
        self.nan == 0 && self.pos_inf == 0 && self.neg_inf == 0
    }
}

impl TensorView<'_> {
    /// Its statistics and a hash of its bytes, from one pass over them.
    ///
    /// A large tensor is shared among threads. The result depends on neither their number nor the CPU.
    pub fn summarise(&self) -> (Stats, u128) {
        self.summarise_on(threads::for_bytes(self.bytes().len() as u64))
    }

    pub(super) fn summarise_on(&self, threads: usize) -> (Stats, u128) {
        let summarise = |piece| (hash(piece), Tally::of(self.dtype(), piece));
        let (hash, tally) = if self.bytes().len() <= PIECE {
            summarise(self.bytes())
        } else {
            let mut parts = vec![Default::default(); self.bytes().len().div_ceil(PIECE)];
            let jobs = parts.iter_mut().zip(self.bytes().chunks(PIECE));
            let work = || {
                threads::spread(threads, jobs, |jobs| {
                    jobs.for_each(|(part, piece)| *part = summarise(piece));
                    Ok(())
                })
            };
            // Only an interrupt could make it fail, and that is held back.
            let _ = crate::interruptible(|| false, work);
            let mut whole = Tally::default();
            parts.iter().for_each(|(_, tally)| whole.add(tally));
            (hash(&parts.iter().flat_map(|(hash, _)| *hash).collect::<Vec<u8>>()), whole)
        };
        let mut stats = tally.finish();
        if !stats.abs_mean.is_finite() {
            // The sum of huge float64s has overflowed, though their mean cannot.
            let count = stats.finite() as f64;
            let shares = || self.numbers().filter(|x| x.is_finite()).map(|x| x / count);
            stats.mean = shares().sum::<f64>().clamp(stats.min, stats.max);
            stats.abs_mean = shares().map(f64::abs).sum::<f64>().min(f64::MAX);
        }
        (stats, u128::from_le_bytes(hash))
    }
}
