//! The library's types as JSON.

use std::collections::HashSet;
use std::time::SystemTime;

use anyhow::Result;
use lastgood::pages::Dataset;
use lastgood::{Status, Summary, Value};
pub use serde_json::{Value as Json, json};

use super::text;

/// Prints one JSON document.
pub fn print(document: &Json) -> Result<bool> {
    super::print(format_args!("{document:#}"))
}

/// A float as a JSON number, or as a string if it is NaN or infinite.
pub fn float(value: f64) -> Json {
    match value {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if value.is_nan() => "NaN".into(),
        _ => value.into(),
    }
}

/// A time in RFC 3339, in UTC.
pub fn time(time: SystemTime) -> Json {
    jiff::Timestamp::try_from(time).ok().map(|time| time.to_string()).into()
}

/// Converts a stored value to JSON. A map becomes a list of pairs unless its keys are distinct strings.
pub fn value(data: &Value) -> Json {
    match data {
        Value::None => Json::Null,
        Value::Bool(flag) => json!(flag),
        Value::Int(int) => json!(int),
        Value::Float(number) => float(*number),
        Value::Text(text) => json!(text),
        Value::Bytes(bytes) => json!({ "bytes": bytes }),
        Value::List(items) => items.iter().map(value).collect(),
        Value::Map(pairs) => {
            let texts: HashSet<_> = pairs.iter().filter_map(|(key, _)| key.as_text()).collect();
            if texts.len() == pairs.len() {
                pairs.iter().filter_map(|(key, item)| Some((key.as_text()?, value(item)))).collect()
            } else {
                pairs.iter().map(|(key, item)| json!([value(key), value(item)])).collect()
            }
        }
        Value::Tensor(name) => json!({ "tensor": name }),
        Value::Tagged(name, inner) => json!({ "type": name, "value": value(inner) }),
        other => other.to_string().into(),
    }
}

/// A run's summary as JSON.
pub fn summary(path: &std::path::Path, summary: &Summary) -> Json {
    json!({
        "path": path.to_string_lossy(),
        "status": text::status_name(summary.status),
        "pid": if let Status::Live { pid: pid @ 1.., .. } = summary.status { Some(pid) } else { None },
        "step": summary.step,
        "checkpoint": summary.checkpoint,
        "attempt": summary.attempt,
        "updated": time(summary.updated),
    })
}

/// A data set's name and dimensions.
pub fn dataset(dataset: &Dataset) -> Json {
    json!({
        "name": dataset.name(),
        "rows": dataset.rows(),
        "columns": dataset.columns(),
        "entries": dataset.entries(),
        "pages": dataset.page_infos().len(),
        "shard_count": dataset.shards().len(),
        "bytes": super::dataset_bytes(dataset),
        "fingerprint": dataset.fingerprint(),
    })
}
