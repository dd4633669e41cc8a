//! A scalar, thinned to a chart's width.

use std::sync::Arc;

use anyhow::Result;
use lastgood::debugger::Series;

use crate::output::json::{self, Json, json};
use crate::ui::cache::Cached;
use crate::ui::downsample::{pick, smooth, span};
use crate::ui::params::Params;
use crate::ui::target::Target;

const MAX_WIDTH: u64 = 10_000;
/// Of more abandoned attempts than this, the newest are shown.
const MAX_ABANDONED: usize = 50;

pub fn get(target: &Target, params: &Params) -> Result<Json> {
    let (name, rank, wanted) = (params.required("name")?, params.get("rank")?.unwrap_or(0), params.steps()?);
    let (width, weight) = (params.within("width", 1..=MAX_WIDTH, 1000)?, params.within("smoothing", 0.0..=0.999, 0.0)?);
    let thin = |series: &Series| {
        let (inside, all) = (span(&series.steps, &wanted), 0..series.steps.len());
        let mut picked = pick(&series.steps, &series.values, inside.clone(), width);
        // `whole` adds the points of the unzoomed curve, so that the answer serves any other zoom too.
        if params.flag("whole") && inside != all {
            picked.extend(pick(&series.steps, &series.values, all, width));
            picked.sort_unstable();
            picked.dedup();
        }
        let steps: Json = picked.iter().map(|&index| series.steps[index]).collect();
        let values: Json = picked.iter().map(|&index| json::float(series.values[index])).collect();
        (json!({ "steps": steps, "values": values }), picked)
    };

    let series = series(target, name, rank)?;
    let (mut document, picked) = thin(&series);
    let smoothed = (weight > 0.0).then(|| smooth(&series.values, &picked, weight));
    let mut abandoned = Vec::new();
    if params.flag("abandoned") {
        for (attempt, last_kept) in cut_attempts(target)? {
            let stretch = stretch(target, name, rank, attempt, last_kept)?;
            if stretch.steps.last().is_some_and(|&step| step > last_kept) {
                let mut line = thin(&stretch).0;
                line["attempt"] = attempt.into();
                abandoned.push(line);
            }
        }
    }
    document["count"] = span(&series.steps, &wanted).len().into();
    document["smoothed"] = smoothed.map(|values| values.into_iter().map(json::float).collect::<Json>()).into();
    document["abandoned"] = abandoned.into();
    Ok(document)
}

fn series(target: &Target, name: &str, rank: u32) -> Result<Arc<Series>> {
    target.cached(format!("series {rank} {name}"), |old| {
        let mut series: Series = old.unwrap_or_default();
        // The last step may have been logged again.
        let (from, _) = (series.steps.pop().unwrap_or(0), series.values.pop());
        let new = target.timeline()?.rank(rank).scalars_in(name, from..=u64::MAX)?;
        if series.steps.is_empty() {
            return Ok(new);
        }
        series.steps.extend(new.steps);
        series.values.extend(new.values);
        Ok(series)
    })
}

/// The attempts that a resume cut off, each with its last step that is still on the timeline.
fn cut_attempts(target: &Target) -> Result<Vec<(u32, u64)>> {
    let mut cut: Vec<_> = target.timeline()?.last_steps()?.into_iter().filter(|(_, last)| *last < u64::MAX).collect();
    cut.drain(..cut.len().saturating_sub(MAX_ABANDONED));
    Ok(cut)
}

/// An attempt's own values after `last_kept`, from the step at which they branch off.
fn stretch(target: &Target, name: &str, rank: u32, attempt: u32, last_kept: u64) -> Result<Arc<Series>> {
    target.cached(format!("stretch {attempt} {rank} {name}"), |old| {
        if let Some(unchanged) = old {
            return Ok(unchanged);
        }
        let timeline = target.run()?.timeline_of(attempt)?.rank(rank);
        // What it took over from the attempt before is that one's stretch.
        let inherited = timeline.last_steps()?.into_values().rfind(|&last| last < u64::MAX).unwrap_or(0);
        Ok(timeline.scalars_in(name, last_kept.max(inherited)..=u64::MAX)?)
    })
}

impl Cached for Series {
    fn bytes(&self) -> usize {
        size_of_val(&self.steps[..]) + size_of_val(&self.values[..])
    }
}
