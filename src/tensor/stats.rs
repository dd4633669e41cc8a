//! A tensor's statistics and hash.

use super::TensorView;

/// What is known of a tensor without its values.
///
/// The signs, extremes and means are over the finite elements, and 0 if there are none.
/// For bools, `positive` counts the true and `zero` the false.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct Stats {
    pub count: u64,
    pub nan: u64,
    pub pos_inf: u64,
    pub neg_inf: u64,
    pub zero: u64,
    pub negative: u64,
    pub positive: u64,
    pub min: f64,
    pub max: f64,
    pub mean: f64,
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

    /// Whether there is no NaN and no infinity.
    pub fn is_finite(&self) -> bool {
        self.nan == 0 && self.pos_inf == 0 && self.neg_inf == 0
    }
}

impl TensorView<'_> {
    /// Its statistics and a hash of its bytes, from one pass over them.
    pub fn summarise(&self) -> (Stats, u128) {
        let finite = || self.numbers().filter(|x| x.is_finite());
        let count = |test: fn(f64) -> bool| self.numbers().filter(|x| test(*x)).count() as u64;
        let n = finite().count().max(1) as f64;
        let stats = Stats {
            count: self.count() as u64,
            nan: count(f64::is_nan),
            pos_inf: count(|x| x == f64::INFINITY),
            neg_inf: count(|x| x == f64::NEG_INFINITY),
            zero: count(|x| x == 0.0),
            negative: count(|x| x.is_finite() && x < 0.0),
            positive: count(|x| x.is_finite() && x > 0.0),
            min: finite().reduce(f64::min).unwrap_or(0.0),
            max: finite().reduce(f64::max).unwrap_or(0.0),
            mean: finite().sum::<f64>() / n,
            abs_mean: finite().map(f64::abs).sum::<f64>() / n,
        };
        (stats, u128::from_le_bytes(crate::storage::codec::hash(self.bytes())))
    }
}
