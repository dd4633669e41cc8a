//! Logged texts, images, histograms, tables and sounds.

use std::sync::Arc;

use anyhow::Result;
use axum::http::StatusCode;
use lastgood::{Media, MediaInfo};

use crate::output::json::{Json, json};
use crate::output::media::{kind, names_json};
use crate::ui::cache::Cached;
use crate::ui::failure::refusal;
use crate::ui::params::Params;
use crate::ui::target::Target;

/// So many of a name's histograms are drawn behind each other.
const MAX_HISTOGRAMS: usize = 40;

#[derive(Clone)]
struct Listed(Vec<MediaInfo>);

impl Cached for Listed {
    fn bytes(&self) -> usize {
        self.0.iter().map(|it| size_of_val(it) + it.name.len() + it.caption.len()).sum()
    }
}

fn listed(target: &Target, params: &Params) -> Result<Arc<Listed>> {
    let rank = params.get("rank")?.unwrap_or(0);
    target.cached(format!("media {rank}"), |_| Ok(Listed(target.timeline()?.rank(rank).media_list()?)))
}

pub fn names(target: &Target, params: &Params) -> Result<Json> {
    Ok(json!({ "media": names_json(&listed(target, params)?.0) }))
}

/// A name's values without their bytes, and a few of its histograms.
pub fn series(target: &Target, params: &Params) -> Result<Json> {
    let (name, listed) = (params.required("name")?, listed(target, params)?);
    let own = Vec::from_iter(listed.0.iter().filter(|it| it.name == name));
    let histograms = Vec::from_iter(own.iter().filter(|it| it.media_type == Media::HISTOGRAM));
    let mut drawn = Vec::new();
    for it in histograms.iter().rev().step_by(histograms.len().div_ceil(MAX_HISTOGRAMS).max(1)).rev() {
        let bins = serde_json::from_slice::<Json>(read(target, params, it.step)?.bytes()).unwrap_or_default();
        drawn.push(json!({ "step": it.step, "edges": bins["edges"], "counts": bins["counts"] }));
    }
    let value = |it: &&MediaInfo| {
        let time = it.time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        json!({ "step": it.step, "kind": kind(&it.media_type).0, "caption": it.caption, "time": time })
    };
    Ok(json!({ "values": own.iter().map(value).collect::<Json>(), "histograms": drawn }))
}

/// One value, with its content type. Only images and sounds keep theirs, so a browser runs nothing that was logged.
pub fn file(target: &Target, params: &Params) -> Result<(String, Vec<u8>)> {
    let media = read(target, params, params.get("step")?.unwrap_or(0))?;
    match kind(media.media_type()).0 {
        "image" | "audio" => Ok((media.media_type().into(), media.bytes().into())),
        "text" => Ok(("application/json".into(), serde_json::to_vec(&String::from_utf8_lossy(media.bytes()))?)),
        _ => Ok(("application/json".into(), media.bytes().into())),
    }
}

fn read(target: &Target, params: &Params, step: u64) -> Result<Media> {
    let (name, rank) = (params.required("name")?, params.get("rank")?.unwrap_or(0));
    let found = target.timeline()?.rank(rank).media(name, step..=step)?.pop();
    Ok(found.ok_or_else(|| refusal(StatusCode::NOT_FOUND, format!("{name} has no value at step {step}")))?.1)
}
