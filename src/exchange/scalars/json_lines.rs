//! Reads scalars from JSON Lines or a JSON list, with a key for each or an object for each value.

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
const MAX_DOCUMENT_BYTES: usize = 256 << 20;
/// Where Hugging Face's `trainer_state.json` has its rows.
const HISTORY: &str = "log_history";

pub(super) fn read(path: &Path, progress: Progress<'_>, points: &mut Points) -> Result<()> {
    let (mut blocks, mut is_first) = (source::text(path, progress)?, true);
    while let Some(block) = blocks.next()? {
        for (line, text) in block.lines().filter(|(_, text)| !text.trim_ascii().is_empty()) {
            match parse(text) {
                Ok(Value::Object(row)) if !row.get(HISTORY).is_some_and(Value::is_array) => {
                    read_row(row, points).map_err(|detail| fault(path, Some(line), detail))?;
                }
                outcome if is_first && (outcome.is_ok() || matches!(text.trim_ascii(), [.., b'{' | b'[' | b','])) => {
                    let mut text = block.text.clone();
                    while let Some(more) = blocks.next()?.filter(|_| text.len() <= MAX_DOCUMENT_BYTES) {
                        text.extend(more.text);
                    }
                    return read_document(path, &text, points);
                }
                outcome => {
                    let cause = outcome.map_or_else(|cause| cause_of(&cause), |_| "it is another kind of value".into());
                    let detail = format!("each line must be one whole JSON object, and this is not ({cause})");
                    return Err(fault(path, Some(line), detail));
                }
            }
            is_first = false;
        }
    }
    Ok(())
}

fn parse(text: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(text).or_else(|_| serde_json::from_slice(&quote_non_finite(text)))
}

fn cause_of(error: &serde_json::Error) -> String {
    let cause = error.to_string();
    cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause).into()
}

/// One JSON value: a list of rows, or an object that has one.
fn read_document(path: &Path, text: &[u8], points: &mut Points) -> Result<()> {
    if text.len() > MAX_DOCUMENT_BYTES {
        return Err(fault(path, None, "a JSON document may have 256 MiB; write one object a line"));
    }
    let malformed = |cause: serde_json::Error| {
        let detail = format!("it is neither one JSON value nor one whole JSON object a line ({})", cause_of(&cause));
        fault(path, Some(cause.line() as u64), detail)
    };
    let mut document = parse(text).map_err(malformed)?;
    let Value::Array(rows) = document.get_mut(HISTORY).map(Value::take).unwrap_or(document) else {
        return Err(fault(path, None, format!("it must be a list of objects with a step, or have one as {HISTORY}")));
    };
    rows.into_iter().zip(1..).try_for_each(|(row, number)| {
        let outcome =
            if let Value::Object(row) = row { read_row(row, points) } else { Err("it is not a JSON object".into()) };
        outcome.map_err(|detail| fault(path, None, format!("in entry {number}, {detail}")))
    })
}

fn read_row(object: Map<String, Value>, points: &mut Points) -> Result<(), String> {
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
