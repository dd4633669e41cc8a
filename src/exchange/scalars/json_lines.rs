//! Reads scalars from JSON Lines, with a key for each or a line for each value.

use std::path::Path;

use serde_json::{Map, Value};

use super::columns;
use super::columns::{Columns, EXTRA, NOT_NUMBERS};
use super::points::Points;
use crate::Result;
use crate::exchange::files::{fault, shown, source};
use crate::exchange::progress::Progress;
use crate::history::MAX_NAME_BYTES;

/// Python writes these bare, which JSON does not allow.
const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

pub(super) fn read(path: &Path, progress: Progress<'_>, points: &mut Points) -> Result<()> {
    let mut blocks = source::text(path, progress)?;
    while let Some(block) = blocks.next()? {
        for (line, text) in block.lines().filter(|(_, text)| !text.trim_ascii().is_empty()) {
            read_line(text, points).map_err(|detail| fault(path, Some(line), detail))?;
        }
    }
    Ok(())
}

fn read_line(text: &[u8], points: &mut Points) -> Result<(), String> {
    let object = serde_json::from_slice(text).or_else(|_| serde_json::from_slice(&quote_non_finite(text)));
    let object = object.map_err(|cause| {
        let cause = cause.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        format!("each line must be one whole JSON object, and this is not ({cause})")
    })?;
    let (mut names, mut values) = (Vec::new(), Vec::new());
    flatten(object, "", &mut names, &mut values);
    let columns = Columns::of(&names).ok_or_else(|| columns::no_step("key"))?;
    let step = match &values[columns.step] {
        Value::String(step) => columns::step(step.as_bytes())?,
        step => step.as_u64().map_or_else(|| columns::step(step.to_string().as_bytes()), Ok)?,
    };
    let time = columns.time.and_then(|column| number(&values[column]));
    for (column, (name, value)) in names.iter().zip(&values).enumerate().filter(|(at, _)| !columns.is_key(*at)) {
        match (columns.name.map(|column| &values[column]), number(value)) {
            (None, Some(number)) => points.push(name, step, number, time)?,
            (None, None) => points.skip(NOT_NUMBERS, name),
            (Some(_), _) if columns.value != Some(column) => points.skip(EXTRA, name),
            (Some(Value::String(name)), Some(number)) => points.push(name, step, number, time)?,
            (Some(Value::String(name)), None) if value.is_null() => points.skip(NOT_NUMBERS, name),
            (Some(Value::String(_)), None) => {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                return Err(format!("the value {} is not a number", shown(text.as_bytes())));
            }
            (Some(_), _) => return Err("the scalar's name must be a string".into()),
        }
    }
    Ok(())
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| fast_float2::parse(value.as_str()?).ok())
}

/// `{"train": {"loss": 1}}` gives `train/loss`. The parser has bounded the depth.
fn flatten(object: Map<String, Value>, prefix: &str, names: &mut Vec<String>, values: &mut Vec<Value>) {
    for (key, value) in object {
        match value {
            // W&B describes a picture or a histogram by an object with a `_type`.
            Value::Object(inner) if !inner.contains_key("_type") && prefix.len() + key.len() < MAX_NAME_BYTES => {
                flatten(inner, &format!("{prefix}{key}/"), names, values);
            }
            value => {
                names.push(format!("{prefix}{key}"));
                values.push(value);
            }
        }
    }
}

fn quote_non_finite(mut text: &[u8]) -> Vec<u8> {
    let (mut quoted, mut in_string) = (Vec::with_capacity(text.len()), false);
    while let [first, ..] = text {
        let word = NON_FINITE.iter().find(|word| !in_string && text.starts_with(word.as_bytes()));
        let taken = word.map_or(if *first == b'\\' { text.len().min(2) } else { 1 }, |word| word.len());
        let quote = word.map(|_| b'"');
        quoted.extend(quote.iter().chain(&text[..taken]).chain(&quote));
        in_string ^= *first == b'"';
        text = &text[taken..];
    }
    quoted
}
