//! A scalar, thinned to a chart's width.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use lastgood::debugger::Series;

use crate::output::json::{self, Json, json};
use crate::ui::cache::Cached;
use crate::ui::downsample::{pick, smooth, span};
use crate::ui::params::Params;
use crate::ui::target::Target;

const MAX_WIDTH: u64 = 10_000;
/// So many points on either side of the step `around` are not thinned, so that keys can go through them.
const AROUND: usize = 200;
/// Of more abandoned attempts than this, the newest are shown.
const MAX_ABANDONED: usize = 50;

/// Which points of a curve are asked for.
pub struct Thinning {
    wanted: RangeInclusive<u64>,
    width: u64,
    /// Whether to add the points of the unzoomed curve, so that the answer serves any other zoom too.
    whole: bool,
    around: Option<u64>,
    pub weight: f64,
}

impl Thinning {
    pub fn of(params: &Params) -> Result<Self> {
        Ok(Thinning {
            wanted: params.steps()?,
            width: params.within("width", 1..=MAX_WIDTH, 1000)?,
            whole: params.flag("whole"),
            around: params.get("around")?,
            weight: params.within("smoothing", 0.0..=0.999, 0.0)?,
        })
    }

    /// Some points of a curve, and their indices.
    fn points(&self, series: &Series) -> (Json, Vec<usize>) {
        let (inside, all) = (span(&series.steps, &self.wanted), 0..series.steps.len());
        let mut picked = pick(&series.steps, &series.values, inside.clone(), self.width);
        if self.whole && inside != all {
            picked.extend(pick(&series.steps, &series.values, all.clone(), self.width));
        }
        if let Some(middle) = self.around.map(|step| series.steps.partition_point(|own| *own < step)) {
            picked.extend(middle.saturating_sub(AROUND)..all.end.min(middle + AROUND));
        }
        picked.sort_unstable();
        picked.dedup();
        let steps: Json = picked.iter().map(|&index| series.steps[index]).collect();
        let values: Json = picked.iter().map(|&index| json::float(series.values[index])).collect();
        (json!({ "steps": steps, "values": values }), picked)
    }

    /// As [`Thinning::points`], with all that a chart needs of its main line.
    pub fn document(&self, series: &Series) -> (Json, Vec<usize>) {
        let (mut document, picked) = self.points(series);
        let smoothed = (self.weight > 0.0).then(|| smooth(&series.values, &picked, self.weight));
        document["count"] = span(&series.steps, &self.wanted).len().into();
        document["smoothed"] = smoothed.map(|values| values.into_iter().map(json::float).collect::<Json>()).into();
        document["detailed"] = detailed(series, &picked, self.around).into();
        (document, picked)
    }
}

pub fn get(target: &Target, params: &Params) -> Result<Json> {
    let (name, rank, thinning) = (params.required("name")?, params.get("rank")?.unwrap_or(0), Thinning::of(params)?);
    if params.text("axis") == Some("time") {
        return by_time(target, name, rank, &thinning);
    }
    let (mut document, _) = thinning.document(&followed(target, name, rank)?.series);
    let mut abandoned = Vec::new();
    if params.flag("abandoned") {
        for (attempt, last_kept) in cut_attempts(target)? {
            let stretch = stretch(target, name, rank, attempt, last_kept)?;
            if stretch.steps.last().is_some_and(|&step| step > last_kept) {
                let mut line = thinning.points(&stretch).0;
                line["attempt"] = attempt.into();
                abandoned.push(line);
            }
        }
    }
    document["abandoned"] = abandoned.into();
    Ok(document)
}

/// Microseconds since the first value take the place of the steps, which are then in `logged`.
///
/// Times are kept to the millisecond and a clock can go back, so each is moved past the one before.
fn by_time(target: &Target, name: &str, rank: u32, thinning: &Thinning) -> Result<Json> {
    let (points, mut series) = (target.timeline()?.rank(rank).scalars_with_times(name)?, Series::default());
    for (_, value, time_ms) in &points {
        let elapsed = time_ms.saturating_sub(points[0].2).saturating_mul(1000);
        series.steps.push(series.steps.last().map_or(0, |before| elapsed.max(before.saturating_add(1))));
        series.values.push(*value);
    }
    let (mut document, picked) = thinning.document(&series);
    document["logged"] = picked.iter().map(|&index| points[index].0).collect();
    Ok(document)
}

/// The steps within which no point is left out, if the curve is not thinned or `around` is given.
fn detailed(series: &Series, picked: &[usize], around: Option<u64>) -> Option<Json> {
    let is_whole = picked.len() == series.steps.len();
    let middle = series.steps.partition_point(|step| *step < around.unwrap_or(0));
    let mut stretches = picked.chunk_by(|one, next| one + 1 == *next).filter(|_| is_whole || around.is_some());
    let stretch = stretches.rfind(|stretch| stretch[0] <= middle)?;
    Some(json!([series.steps[stretch[0]], series.steps[stretch[stretch.len() - 1]]]))
}

/// A scalar, and how much of the run's history it has taken in.
#[derive(Clone, Default)]
pub struct Followed {
    pub series: Series,
    mark: u64,
}

pub fn followed(target: &Target, name: &str, rank: u32) -> Result<Arc<Followed>> {
    target.cached(format!("series {rank} {name}"), |old| {
        let (Followed { mut series, mark }, timeline) = (old.unwrap_or_default(), target.timeline()?.rank(rank));
        // A value can be logged late, for any earlier step.
        let (from, mark) = timeline.logged_since(mark)?;
        let (new, kept) = (timeline.scalars_in(name, from..=u64::MAX)?, series.steps.partition_point(|it| *it < from));
        series.steps.splice(kept.., new.steps);
        series.values.splice(kept.., new.values);
        Ok(Followed { series, mark })
    })
}

impl Cached for Followed {
    fn bytes(&self) -> usize {
        self.series.bytes()
    }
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
