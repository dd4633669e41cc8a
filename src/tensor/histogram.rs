//! How a tensor's values are spread.

use super::TensorView;

/// One bar of a histogram.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Bin {
    /// Its lower edge, which it includes.
    pub start: f64,
    /// Its upper edge, which only the last bin includes.
    pub end: f64,
    /// The number of elements in it.
    pub count: u64,
}

impl TensorView<'_> {
    /// Counts its finite elements in `bins` bins of equal width, from the least element to the greatest.
    ///
    /// If those two are equal there is one bin, and without finite elements there is none.
    pub fn histogram(&self, bins: u16) -> Vec<Bin> {
        let (stats, _) = self.summarise();
        if stats.finite() == 0 {
            return Vec::new();
        }
        let (min, max) = (stats.min, stats.max);
        let count = if min == max { 1 } else { bins.max(1) };
        // Each end is divided first, since their distance may overflow.
        let half_width = max / 2.0 / f64::from(count) - min / 2.0 / f64::from(count);
        let edge = |at: u16| match at {
            0 => min,
            _ if at == count => max,
            _ => ((min / 2.0 + half_width * f64::from(at)) * 2.0).clamp(min, max),
        };
        let mut bins: Vec<_> = (0..count).map(|at| Bin { start: edge(at), end: edge(at + 1), count: 0 }).collect();
        for x in self.numbers().filter(|x| x.is_finite()) {
            let at = bins[1..].partition_point(|bin| bin.start <= x);
            bins[at].count += 1;
        }
        bins
    }
}
