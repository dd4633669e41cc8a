//! One statistic of the recorded tensors, by tensor and step.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use lastgood::debugger::{FoldedHit, TensorRecord};

use super::replay::replay;
use crate::output::json::{Json, json};
use crate::ui::grid::{Cell, Column, Grid, Row};
use crate::ui::params::Params;
use crate::ui::target::Target;

const MAX_ROWS: usize = 2000;
const MAX_COLUMNS: usize = 4000;
/// A map with many rows gets fewer columns than were asked for.
const MAX_CELLS: usize = 250_000;

pub fn get(target: &Target, params: &Params) -> Result<Json> {
    let (rank, steps, statistic) = (params.get("rank")?, params.steps()?, statistic(params)?);
    let whole = Grid::whole(target, rank)?;
    let mut rows = rows(&whole, params)?;
    let more_rows = rows.drain(MAX_ROWS.min(rows.len())..).len();
    let width = params.within("columns", 1..=MAX_COLUMNS, 200)?.min(MAX_CELLS / rows.len().max(1));

    // Where the whole grid is too coarse for a zoomed map, those steps are read again.
    let coarse = whole.shift > 0 && columns(&whole, &steps).len() < width.min(whole.columns.len());
    let grid = if coarse { Grid::of(target, rank, steps.clone())? } else { whole.clone() };
    let columns = columns(&grid, &steps);
    let buckets: Vec<_> = columns.chunks(columns.len().div_ceil(width).max(1)).collect();

    let (mut values, mut bad) = (Vec::new(), Vec::new());
    for (y, row) in rows.iter().enumerate() {
        let place = grid.place(&row.name, row.slot);
        let value = |(x, bucket): (usize, &&[&Column])| {
            let cell = bucket.iter().filter_map(|column| column.cells.get(place?)).fold(Cell::EMPTY, Cell::merge);
            bad.extend(cell.bad.map(|step| json!([y, x, step])));
            // JSON makes a null of a NaN.
            statistic(&cell)
        };
        values.push(buckets.iter().enumerate().map(value).collect::<Json>());
    }
    let extent = whole.columns.values().next().zip(whole.columns.values().next_back());
    let mut document = json!({
        "rows": rows.iter().map(|row| json!({ "name": row.name, "slot": row.slot, "op": row.op })).collect::<Json>(),
        "more_rows": more_rows,
        "columns": buckets.iter().map(|it| json!({ "first": it[0].first, "last": it[it.len() - 1].last })).collect::<Json>(),
        "first_bad": first_bad(target, &whole, rank)?,
        "steps": extent.map(|(first, last)| [first.first, last.last]),
    });
    (document["values"], document["bad"]) = (values.into(), bad.into());
    Ok(document)
}

fn statistic(params: &Params) -> Result<fn(&Cell) -> f64> {
    Ok(match params.text("stat").unwrap_or("abs_mean") {
        "abs_mean" => |cell| cell.abs_mean,
        "max_abs" => |cell| cell.max.abs().max(cell.min.abs()),
        "mean" => |cell| cell.mean,
        "min" => |cell| cell.min,
        "max" => |cell| cell.max,
        "zero_share" => |cell| cell.zero_share,
        other => bail!("there is no stat {other}; choose from: abs_mean, max_abs, mean, min, max, zero_share"),
    })
}

fn rows<'a>(grid: &'a Grid, params: &Params) -> Result<Vec<&'a Row>> {
    let kind = match params.text("kind").unwrap_or("all") {
        "all" => None,
        kind @ ("outputs" | "gradients" | "weights") => Some(kind),
        other => bail!("there is no kind {other}; choose from: outputs, gradients, weights, all"),
    };
    let filter = params.text("filter").unwrap_or_default().to_lowercase();
    let wanted = |row: &&Row| kind.is_none_or(|kind| kind == kind_of(row)) && row.name.to_lowercase().contains(&filter);
    Ok(grid.rows.iter().filter(wanted).collect())
}

fn kind_of(row: &Row) -> &'static str {
    match row.op.as_str() {
        _ if row.name.to_lowercase().starts_with(TensorRecord::GRADIENTS) => "gradients",
        TensorRecord::PARAMETER | TensorRecord::FROZEN => "weights",
        "" if matches!(row.name.rsplit(['.', '/']).next(), Some("weight" | "bias")) => "weights",
        _ => "outputs",
    }
}

fn columns<'a>(grid: &'a Grid, steps: &RangeInclusive<u64>) -> Vec<&'a Column> {
    grid.columns.range(steps.start() >> grid.shift..=steps.end() >> grid.shift).map(|(_, column)| column).collect()
}

/// The first tensor that turned bad for good; or else the first that was bad for a while.
fn first_bad(target: &Target, grid: &Grid, rank: Option<u32>) -> Result<Option<Json>> {
    if grid.columns.values().flat_map(|column| &column.cells).all(|cell| cell.bad.is_none()) {
        return Ok(None);
    }
    let replay = replay(target, &[])?;
    let hits = || replay.hits.iter().filter(|hit| !hit.scalar && rank.is_none_or(|rank| rank == hit.first.rank));
    let is_fault = |hit: &&FoldedHit| {
        hit.stats.nan > 0 || grid.place(&hit.first.name, hit.first.slot).is_some_and(|row| grid.rows[row].was_finite)
    };
    let first = hits().find(|hit| hit.lasting).or_else(|| hits().find(is_fault)).map(|hit| &hit.first);
    Ok(first.map(|it| json!({ "step": it.step, "name": it.name, "slot": it.slot, "rank": it.rank })))
}
