//! Decides whether two tensors or two numbers differ.

use crate::debugger::{Recordings, TensorRecord};
use crate::store::Source;
use crate::{Result, Tensor, TensorView};

/// Elements of each tensor that are in memory at a time.
const WINDOW: u64 = 1 << 20;

/// What shows that two things differ.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Evidence {
    /// Their types or shapes.
    #[non_exhaustive]
    Layout {
        /// Each one's type and shape, as text.
        pair: [String; 2],
    },
    /// The hashes of their bytes.
    Hash,
    /// The first elements that differ.
    #[non_exhaustive]
    Values {
        /// Their row-major index. A scalar has only index 0.
        index: u64,
        /// The elements.
        pair: [f64; 2],
    },
    /// A statistic: a count of values that are not finite, or any if the values were not kept.
    #[non_exhaustive]
    Stats {
        /// Its name.
        name: &'static str,
        /// Its values.
        pair: [f64; 2],
    },
}

/// Without a tolerance the bits must be equal, but any NaN is like any other.
pub(super) fn numbers_differ([a, b]: [f64; 2], tolerance: Option<f64>) -> bool {
    let same = a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    !(same || tolerance.is_some_and(|tolerance| (a - b).abs() <= tolerance))
}

pub(super) fn of_records(
    recordings: &[Recordings; 2],
    [a, b]: [&TensorRecord; 2],
    tolerance: Option<f64>,
) -> Result<Option<Evidence>> {
    if a.shape != b.shape || a.dtype != b.dtype && tolerance.is_none() {
        return Ok(Some(Evidence::Layout { pair: [a, b].map(|it| format!("{} {:?}", it.dtype, it.shape)) }));
    }
    if (a.dtype, a.hash) == (b.dtype, b.hash) {
        return Ok(None);
    }
    let counts = [a, b].map(|it| [("nan", it.stats.nan), ("pos_inf", it.stats.pos_inf), ("neg_inf", it.stats.neg_inf)]);
    let differing = counts[0].into_iter().zip(counts[1]).find(|(a, b)| a != b);
    let by_counts = differing.map(|((name, a), (_, b))| Evidence::Stats { name, pair: [a as f64, b as f64] });
    if tolerance.is_none() {
        return Ok(by_counts.or(Some(Evidence::Hash)));
    }
    if let (Some(a), Some(b)) = (recordings[0].values(a)?, recordings[1].values(b)?) {
        return of_values([&a, &b], tolerance);
    }
    let (a, b) = (a.stats, b.stats);
    let measures = [
        ("min", [a.min, b.min]),
        ("max", [a.max, b.max]),
        ("mean", [a.mean, b.mean]),
        ("abs_mean", [a.abs_mean, b.abs_mean]),
    ];
    let differing = measures.into_iter().find(|(_, pair)| numbers_differ(*pair, tolerance));
    Ok(by_counts.or(differing.map(|(name, pair)| Evidence::Stats { name, pair })))
}

pub(super) fn of_stored([a, b]: [&Tensor; 2], tolerance: Option<f64>) -> Result<Option<Evidence>> {
    if a.shape() != b.shape() || a.dtype() != b.dtype() && tolerance.is_none() {
        return Ok(Some(Evidence::Layout { pair: [a, b].map(|it| format!("{} {:?}", it.dtype(), it.shape())) }));
    }
    match a
        .stored()
        .zip(b.stored())
        .map(|((ours, _), (theirs, _))| ours.iter().map(|it| it.key).eq(theirs.iter().map(|it| it.key)))
    {
        Some(true) if a.dtype() == b.dtype() => Ok(None),
        Some(false) if tolerance.is_none() => Ok(Some(Evidence::Hash)),
        _ => of_values([a, b], tolerance),
    }
}

fn of_values([a, b]: [&Tensor; 2], tolerance: Option<f64>) -> Result<Option<Evidence>> {
    let count = a.size() / a.dtype().size() as u64;
    for start in (0..count).step_by(WINDOW as usize) {
        let len = WINDOW.min(count - start) as usize;
        let read = |tensor: &Tensor| -> Result<Vec<f64>> {
            let mut bytes = vec![0; len * tensor.dtype().size()];
            tensor.read(start * tensor.dtype().size() as u64, &mut bytes)?;
            Ok(TensorView::from_bytes(tensor.dtype(), &[len], &bytes)?.numbers().collect())
        };
        let mut pairs = (start..).zip(read(a)?.into_iter().zip(read(b)?).map(<[f64; 2]>::from));
        if let Some((index, pair)) = pairs.find(|(_, pair)| numbers_differ(*pair, tolerance)) {
            return Ok(Some(Evidence::Values { index, pair }));
        }
    }
    Ok(None)
}
