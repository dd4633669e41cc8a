//! The mean and the range of a scalar over several runs.

use anyhow::{Result, ensure};
use lastgood::debugger::Series;

use super::curve::{Thinning, followed};
use crate::output::json::{self, Json};
use crate::ui::Viewer;
use crate::ui::downsample::smooth;
use crate::ui::params::Params;
use crate::ui::target::Target;

const MAX_RUNS: usize = 200;

/// At each step that any of them has logged, it takes the runs that span it. One without a value there gives its last.
pub fn get(viewer: &Viewer, params: &Params) -> Result<Json> {
    let (name, rank, thinning) = (params.required("name")?, params.get("rank")?.unwrap_or(0), Thinning::of(params)?);
    ensure!(params.all("run").count() <= MAX_RUNS, "a group may have at most {MAX_RUNS} runs");
    let runs = params.all("run").map(|run| followed(&Target::new(viewer, run, None)?, name, rank));
    let (runs, mut mean) = (runs.collect::<Result<Vec<_>>>()?, Series::default());
    for run in &runs {
        mean.steps.extend(&run.series.steps);
        mean.steps.sort();
        mean.steps.dedup();
    }
    let mut sums = vec![(0.0, 0.0); mean.steps.len()];
    for Series { steps, values, .. } in runs.iter().map(|run| &run.series) {
        for (place, own) in held(steps, mean.steps.iter().copied()) {
            sums[place] = (sums[place].0 + values[own], sums[place].1 + 1.0);
        }
    }
    mean.values = sums.into_iter().map(|(sum, count)| sum / count).collect();

    let (mut document, picked) = thinning.document(&mean);
    let mut ranges = vec![(f64::NAN, f64::NAN); picked.len()];
    for Series { steps, values, .. } in runs.iter().map(|run| &run.series) {
        let (places, own): (Vec<_>, Vec<_>) = held(steps, picked.iter().map(|&index| mean.steps[index])).unzip();
        for (place, value) in places.into_iter().zip(smooth(values, &own, thinning.weight)) {
            ranges[place] = (ranges[place].0.min(value), ranges[place].1.max(value));
        }
    }
    document["low"] = ranges.iter().map(|it| json::float(it.0)).collect();
    document["high"] = ranges.iter().map(|it| json::float(it.1)).collect();
    Ok(document)
}

/// For each of the ascending `wanted` that `steps` spans: its place, and that of the last of `steps` not after it.
fn held(steps: &[u64], wanted: impl Iterator<Item = u64>) -> impl Iterator<Item = (usize, usize)> {
    let mut passed = 0;
    wanted.enumerate().take_while(|(_, step)| Some(step) <= steps.last()).filter_map(move |(place, step)| {
        passed += steps[passed..].iter().take_while(|own| **own <= step).count();
        Some((place, passed.checked_sub(1)?))
    })
}
