//! One tensor's statistics, histogram, slice and change.

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use lastgood::debugger::{StreamKind, TensorId, TensorRecord};
use lastgood::{Tensor, Timeline};

use crate::output::json::{Json, json};
use crate::output::record::{record_before, record_json};
use crate::output::tensor::{Checkpointed, ViewArgs, checkpointed, view, view_stored};
use crate::output::{Answer, text};
use crate::ui::failure::refusal;
use crate::ui::params::Params;
use crate::ui::target::Target;

/// A tensor is read whole, and its change takes 8 bytes for each element.
const MAX_BYTES: u64 = 1 << 30;

pub fn get(target: &Target, params: &Params) -> Result<Json> {
    let (name, step) = (params.required("name")?, params.get("step")?.unwrap_or(u64::MAX));
    let (slot, rank, timeline) = (params.get("slot")?.unwrap_or(0), params.get("rank")?, target.timeline()?);
    let ranks = target.run()?.stream(StreamKind::Tensor).ranks()?;
    for rank in ranks.into_iter().filter(|&it| rank.is_none_or(|rank| rank == it)) {
        if let Some(record) = timeline.recordings().latest(TensorId::new(name).slot(slot).rank(rank), step)? {
            let size = record.stats.count.saturating_mul(record.dtype.size() as u64);
            return match (size <= MAX_BYTES).then(|| checkpointed(timeline, &record)).transpose()?.flatten() {
                Some(found) => of_checkpoint(name, (record.step, rank), found, params),
                None => recorded(timeline, &record, params),
            };
        }
    }
    stored(timeline, name, step, rank.unwrap_or(0), params)
}

fn recorded(timeline: Timeline<'_>, record: &TensorRecord, params: &Params) -> Result<Json> {
    let recordings = timeline.recordings();
    let previous = record_before(&recordings, record)?;
    let mut document = as_much_as_possible(params, |options| {
        let read = [options.histogram.then_some(record), previous.as_ref().filter(|_| options.compare)];
        for record in read.into_iter().flatten() {
            recordings.values(record)?.as_ref().map_or(Ok(()), check_size)?;
        }
        view(&recordings, record, previous.as_ref(), options)
    })?;
    document["previous"] = previous.map(|it| brief(&record_json(&it))).into();
    Ok(document)
}

fn stored(timeline: Timeline<'_>, name: &str, step: u64, rank: u32, params: &Params) -> Result<Json> {
    let checkpoints = timeline.checkpoints()?;
    let mut steps = checkpoints.iter().rev().map(|it| it.step).filter(|&it| it <= step);
    let mut next = || -> Result<Option<(u64, Tensor)>> {
        let checkpoint = steps.next().map(|step| timeline.rank(rank).load(step)).transpose()?;
        let found = checkpoint.and_then(|it| Some((it.step(), it.tensor(name).ok()?.clone())));
        found.as_ref().map_or(Ok(()), |(_, tensor)| check_size(tensor)).map(|()| found)
    };
    let Some((at, tensor)) = next()? else {
        let when = if step == u64::MAX { String::new() } else { format!(" at or before step {step}") };
        let reason = format!("{name} was not recorded{when}, and is not in the checkpoint either");
        return Err(refusal(StatusCode::NOT_FOUND, reason));
    };
    of_checkpoint(name, (at, rank), Checkpointed { tensor, previous: next()? }, params)
}

fn of_checkpoint(name: &str, (at, rank): (u64, u32), found: Checkpointed, params: &Params) -> Result<Json> {
    let Checkpointed { tensor, previous } = found;
    let mut document =
        as_much_as_possible(params, |options| view_stored(name, at, rank, &tensor, previous.clone(), options))?;
    let previous =
        previous.map(|(step, it)| view_stored(name, step, rank, &it, None, &ViewArgs::default())).transpose()?;
    document["previous"] = previous.map(|it| brief(&it.json)).into();
    Ok(document)
}

/// Asks for less and less until `view` can answer, and notes why the rest is missing.
fn as_much_as_possible(params: &Params, view: impl Fn(&ViewArgs) -> Result<Answer>) -> Result<Json> {
    let (slice, mut missing) = match params.text("slice").map(str::parse).transpose() {
        Ok(slice) => (slice, None),
        Err(error) => (None, Some(lastgood::Error::to_string(&error))),
    };
    let (compare, tolerance) = (params.flag("compare"), Some(params.within("tolerance", 0.0..=1.0, 0.0)?));
    let mut options = ViewArgs { slice, histogram: true, compare, tolerance };
    loop {
        match view(&options) {
            Ok(Answer { mut json, .. }) => {
                json["values_error"] = missing.into();
                return Ok(json);
            }
            Err(error) if !options.histogram => return Err(error),
            Err(error) => missing = missing.or(Some(format!("{error:#}"))),
        }
        if options.slice.take().is_none() && !std::mem::take(&mut options.compare) {
            options.histogram = false;
        }
    }
}

fn check_size(tensor: &Tensor) -> Result<()> {
    let (size, limit) = (text::bytes(tensor.size()), text::bytes(MAX_BYTES));
    ensure!(
        tensor.size() <= MAX_BYTES,
        "the tensor has {size}, and the viewer reads at most {limit}; use `lastgood tensor`"
    );
    Ok(())
}

fn brief(tensor: &Json) -> Json {
    json!({ "step": tensor["step"], "stats": tensor["stats"] })
}
