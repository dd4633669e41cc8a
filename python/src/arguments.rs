//! Converts the arguments that several classes take: an attempt and a file format.

use lastgood::exchange::Format;
use lastgood::{Run, Timeline};
use pyo3::prelude::*;

use crate::call::invalid;

pub fn timeline(run: &Run, attempt: Option<u32>) -> lastgood::Result<Timeline<'_>> {
    attempt.map_or(Ok(run.timeline()), |attempt| run.timeline_of(attempt))
}

pub fn file_format(format: &str) -> PyResult<Format> {
    format.parse().map_err(|error: lastgood::Error| invalid(error.to_string()))
}
