//! Formats a recorded tensor's metadata and statistics, which are known without reading its values.

use anyhow::Result;
use lastgood::Tensor;
use lastgood::debugger::{Recordings, TensorRecord};
use lastgood::tensor::Stats;

use super::json::{self, Json, json};
use super::table::Table;
use super::text;

/// The same tensor's last record from an earlier step.
pub fn record_before(recordings: &Recordings, record: &TensorRecord) -> Result<Option<TensorRecord>> {
    let Some(step) = record.step.checked_sub(1) else { return Ok(None) };
    Ok(recordings.latest(record, step)?)
}

pub fn record_table(records: &[TensorRecord]) -> Table {
    let rows = records.iter().map(|it| {
        [
            it.name.clone(),
            it.slot.to_string(),
            it.rank.to_string(),
            format!("{} {:?}", it.dtype, it.shape),
            text::float(it.stats.min),
            text::float(it.stats.max),
            text::float(it.stats.mean),
            it.stats.nan.to_string(),
            (it.stats.pos_inf + it.stats.neg_inf).to_string(),
            if it.has_values() { "kept" } else { "-" }.into(),
        ]
    });
    Table::new(&["NAME", ">SLOT", ">RANK", "TYPE", ">MIN", ">MAX", ">MEAN", ">NAN", ">INFINITE", "VALUES"], rows)
}

pub fn record_json(record: &TensorRecord) -> Json {
    json!({
        "name": record.name, "step": record.step, "source": "recording", "slot": record.slot, "rank": record.rank,
        "op": record.op, "dtype": record.dtype.name(), "shape": record.shape, "has_values": record.has_values(),
        "overflowed": record.overflowed, "hash": format!("{:032x}", record.hash), "stats": stats_json(&record.stats),
    })
}

pub fn stored_json(name: &str, step: u64, rank: u32, tensor: &Tensor) -> Json {
    json!({
        "name": name, "step": step, "source": "checkpoint", "rank": rank,
        "dtype": tensor.dtype().name(), "shape": tensor.shape(), "has_values": true,
    })
}

pub fn stats_json(it: &Stats) -> Json {
    json!({
        "count": it.count, "nan": it.nan, "pos_inf": it.pos_inf, "neg_inf": it.neg_inf,
        "zero": it.zero, "negative": it.negative, "positive": it.positive,
        "min": json::float(it.min), "max": json::float(it.max),
        "mean": json::float(it.mean), "abs_mean": json::float(it.abs_mean),
    })
}
