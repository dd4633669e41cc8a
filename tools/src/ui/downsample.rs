//! Thins a curve to what a chart can show, without losing a spike or a NaN.

use std::ops::{Range, RangeInclusive};

/// The indices of the ascending `steps` that lie within `wanted`.
pub fn span(steps: &[u64], wanted: &RangeInclusive<u64>) -> Range<usize> {
    steps.partition_point(|step| step < wanted.start())..steps.partition_point(|step| step <= wanted.end())
}

/// Cuts `span` into `width` buckets of equally many steps, and gives the ascending indices of each one's first,
/// lowest, highest, last and first non-finite point. A point beyond each end lets the line reach the chart's edges.
pub fn pick(steps: &[u64], values: &[f64], span: Range<usize>, width: u64) -> Vec<usize> {
    let mut picked = Vec::from_iter(span.start.checked_sub(1));
    if !span.is_empty() {
        let first = steps[span.start];
        let length = ((steps[span.end - 1] - first) / width).saturating_add(1);
        let mut start = span.start;
        while start < span.end {
            let last = (steps[start] - (steps[start] - first) % length).saturating_add(length - 1);
            let end = start + steps[start..span.end].partition_point(|&step| step <= last);
            picked.extend(landmarks(&values[start..end]).map(|index| start + index));
            start = end;
        }
    }
    picked.extend(Some(span.end).filter(|&after| after < steps.len()));
    picked.dedup();
    picked
}

fn landmarks(values: &[f64]) -> [usize; 5] {
    let (mut low, mut high, mut bad) = ((f64::INFINITY, 0), (f64::NEG_INFINITY, 0), None);
    for (index, &value) in values.iter().enumerate() {
        if !value.is_finite() {
            bad = bad.or(Some(index));
            continue;
        }
        if value < low.0 {
            low = (value, index);
        }
        if value > high.0 {
            high = (value, index);
        }
    }
    let mut indices = [0, low.1, high.1, bad.unwrap_or(0), values.len() - 1];
    indices.sort_unstable();
    indices
}

/// TensorBoard's debiased moving average of all `values`, at the ascending indices `picked`.
/// A non-finite value stands as it is, and leaves the average alone.
pub fn smooth(values: &[f64], picked: &[usize], weight: f64) -> Vec<f64> {
    let (mut sum, mut mass, mut next) = (0.0, 0.0, 0);
    let at = |&index: &usize| {
        for value in values[next..index + 1].iter().filter(|value| value.is_finite()) {
            sum = sum * weight + value * (1.0 - weight);
            mass = mass * weight + (1.0 - weight);
        }
        next = index + 1;
        if values[index].is_finite() { sum / mass } else { values[index] }
    };
    picked.iter().map(at).collect()
}
