//! What the page asks for. All of it may block.

mod curve;
mod debugger;
mod graph;
mod group;
mod map;
mod marks;
mod media;
mod replay;
mod runs;
mod tensor;

use anyhow::Result;
use axum::http::{StatusCode, Uri};
use lastgood::{Error, ErrorKind};

use super::Viewer;
use super::failure::refusal;
use super::params::Params;
use super::target::Target;

/// Returns the content type too.
pub fn get(viewer: &Viewer, uri: &Uri) -> Result<(String, Vec<u8>)> {
    let params = Params::of(uri)?;
    match uri.path() {
        "/api/media/file" => with(Target::new(viewer, params.required("run")?, None)?, |it| media::file(it, &params)),
        _ => get_json(viewer, uri, &params).map(as_json),
    }
}

fn as_json(text: String) -> (String, Vec<u8>) {
    ("application/json".into(), text.into())
}

fn get_json(viewer: &Viewer, uri: &Uri, params: &Params) -> Result<String> {
    let target = || Target::new(viewer, params.required("run")?, params.get("attempt")?);
    let route = match uri.path() {
        "/api/runs" => return Ok(runs::list(viewer)?.to_string()),
        "/api/conditions" => return Ok(debugger::conditions().to_string()),
        "/api/debugger" => return with(target()?, |target| Ok(debugger::get(target, params)?.to_string())),
        "/api/group" => return Ok(group::get(viewer, params)?.to_string()),
        "/api/media" => media::names,
        "/api/media/series" => media::series,
        "/api/run" => runs::one,
        "/api/curve" => curve::get,
        "/api/marks" => marks::get,
        "/api/graph" => graph::get,
        "/api/map" => map::get,
        "/api/tensor" => tensor::get,
        "/api/replay" => replay::get,
        _ => return Err(no_route(uri)),
    };
    with(target()?, |target| {
        let answer = target.cached(uri.to_string(), |_| Ok(route(target, params)?.to_string()))?;
        Ok(String::clone(&answer))
    })
}

pub fn post(viewer: &Viewer, uri: &Uri, body: &[u8]) -> Result<(String, Vec<u8>)> {
    if uri.path() != "/api/debugger" {
        return Err(no_route(uri));
    }
    let order: debugger::Order = serde_json::from_slice(body)?;
    with(Target::new(viewer, &order.run, order.attempt)?, |target| {
        Ok(as_json(debugger::post(target, &order)?.to_string()))
    })
}

/// A reader that has failed is closed, so that a run which is then repaired is read afresh.
fn with<T>(target: Target, answer: impl FnOnce(&Target) -> Result<T>) -> Result<T> {
    answer(&target).inspect_err(|error| {
        let kind = error.downcast_ref().map(Error::kind);
        if kind == Some(ErrorKind::Damage) {
            target.viewer.listing.note_damage(&target.identity, format!("{error:#}"));
        }
        if matches!(kind, Some(ErrorKind::Reopen | ErrorKind::Damage)) {
            target.viewer.readers.retain(|open| *open != target.identity);
        }
    })
}

fn no_route(uri: &Uri) -> anyhow::Error {
    refusal(StatusCode::NOT_FOUND, format!("there is nothing at {}", uri.path()))
}
