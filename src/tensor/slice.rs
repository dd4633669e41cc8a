//! Python-style slices of a tensor.

use std::fmt;
use std::str::FromStr;

use super::TensorView;
use super::numbers::decoder;
use crate::{Error, Result};

const RULES: &str = "give one item for each axis, such as [0, 1:3, :]: an index or start:stop[:step], \
with at most two ranges";

/// A part of a tensor, written as in Python: `[0, 1:3, :]`.
///
/// It has one item for each axis, and at most two of them are ranges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice(Vec<Item>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Item {
    Index(i64),
    Range { start: Option<i64>, stop: Option<i64>, step: i64 },
}

/// Numbers that were computed from a tensor, in row-major order.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Numbers {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The elements.
    pub values: Vec<f64>,
}

impl Numbers {
    /// Views them as a float64 tensor.
    pub fn view(&self) -> Result<TensorView<'_>> {
        TensorView::new(&self.shape, &self.values)
    }
}

impl Item {
    fn parse(text: &str) -> Option<Self> {
        let parts = text.split(':').map(str::trim).map(|part| (!part.is_empty()).then(|| part.parse()).transpose());
        match parts.collect::<Result<Vec<Option<i64>>, _>>().ok()?[..] {
            [Some(index)] => Some(Item::Index(index)),
            [start, stop] | [start, stop, None] => Some(Item::Range { start, stop, step: 1 }),
            [start, stop, Some(step)] if step != 0 => Some(Item::Range { start, stop, step }),
            _ => None,
        }
    }

    /// The first index, the step and the count on an axis, unless an index lies outside it.
    fn resolve(self, len: usize) -> Option<(i128, i128, usize)> {
        let len = len as i128;
        let from_end = |index: i64| i128::from(index) + if index < 0 { len } else { 0 };
        match self {
            Item::Index(index) => (0..len).contains(&from_end(index)).then_some((from_end(index), 1, 1)),
            Item::Range { start, stop, step } => {
                let (step, (first, end)) = (i128::from(step), if step > 0 { (0, len) } else { (len - 1, -1) });
                let clamp = |index| from_end(index).clamp(first.min(end), first.max(end));
                let (start, stop) = (start.map_or(first, clamp), stop.map_or(end, clamp));
                Some((start, step, ((stop - start + step - step.signum()) / step).max(0) as usize))
            }
        }
    }
}

impl FromStr for Slice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: String| Error::Invalid(format!("the slice {text:?} {why}; {RULES}"));
        let inner = text.trim();
        let inner = inner.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(inner).trim();
        let items = inner.split_terminator(',');
        let items = items.map(|item| Item::parse(item).ok_or_else(|| refuse(format!("has the bad item {item:?}"))));
        let items = items.collect::<Result<Vec<_>>>()?;
        match items.iter().filter(|item| matches!(item, Item::Range { .. })).count() {
            ..=2 => Ok(Slice(items)),
            ranges => Err(refuse(format!("has {ranges} ranges"))),
        }
    }
}

impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound = |bound: Option<i64>| bound.map(|index| index.to_string()).unwrap_or_default();
        let items = self.0.iter().map(|item| match *item {
            Item::Index(index) => index.to_string(),
            Item::Range { start, stop, step: 1 } => format!("{}:{}", bound(start), bound(stop)),
            Item::Range { start, stop, step } => format!("{}:{}:{step}", bound(start), bound(stop)),
        });
        write!(f, "[{}]", items.collect::<Vec<_>>().join(", "))
    }
}

impl TensorView<'_> {
    /// The elements that a slice selects, with one axis for each of its ranges.
    pub fn slice(&self, slice: &Slice) -> Result<Numbers> {
        let refuse = |why| Error::Invalid(format!("the slice {slice} does not fit shape {:?}; {why}", self.shape()));
        if slice.0.len() != self.shape().len() {
            return Err(refuse(RULES.into()));
        }
        let (mut shape, mut axes) = (Vec::new(), Vec::new());
        for (axis, (item, &len)) in slice.0.iter().zip(self.shape()).enumerate() {
            let (start, step, count) = item.resolve(len).ok_or_else(|| match len {
                0 => refuse(format!("axis {axis} is empty, so it takes only a range")),
                _ => refuse(format!("axis {axis} takes an index from -{len} to {}", len - 1)),
            })?;
            shape.extend(matches!(item, Item::Range { .. }).then_some(count));
            axes.push((start, step, count, len));
        }
        let mut offsets = if self.count() == 0 { vec![] } else { vec![0] };
        for (start, step, count, len) in axes {
            let within = |outer: usize| (0..count).map(move |at| outer * len + (start + at as i128 * step) as usize);
            offsets = offsets.into_iter().flat_map(within).collect();
        }
        let (size, decode) = (self.dtype().size(), decoder(self.dtype()));
        let values = offsets.into_iter().map(|offset| decode(&self.bytes()[offset * size..][..size])).collect();
        Ok(Numbers { shape, values })
    }
}
