//! Reads a table of numbers as rows.

use std::path::Path;

use csv::ByteRecord;

use super::Column;
use super::csv_shape::Shape;
use super::number::number;
use crate::Result;
use crate::exchange::files::blocks::Block;
use crate::exchange::files::table::{Records, check_width, is_missing, with_decimal_point};
use crate::exchange::files::{fault, shown, source};
use crate::exchange::progress::Progress;
use crate::pages::{Entry, Page};

/// Hands the rows over in order, and returns the number of columns that the header names.
pub(super) fn read(
    path: &Path,
    label: Option<&Column>,
    progress: Progress<'_>,
    mut consume: impl FnMut(Page) -> Result<()>,
) -> Result<u64> {
    let mut blocks = source::text(path, progress)?;
    let Some(mut head) = blocks.next()? else { return Ok(0) };
    // A last line without an end comes in a block of its own.
    head.text.extend(blocks.next()?.map(|block| block.text).unwrap_or_default());
    let shape = Shape::of(&head, label).map_err(|(line, detail)| fault(path, line, detail))?;
    let parse = |block: Block| {
        let mut rows = Page::new();
        for (line, record) in Records::new(&block, shape.delimiter).filter(|(line, _)| *line >= shape.first_line) {
            parse_row(&record, &shape, &mut rows).map_err(|detail| fault(path, Some(line), detail))?;
        }
        Ok(rows)
    };
    consume(parse(head)?)?;
    blocks.parse(parse, |rows: Result<Page>| consume(rows?))?;
    Ok(shape.names.len().saturating_sub(usize::from(shape.label.is_some())) as u64)
}

fn parse_row(record: &ByteRecord, shape: &Shape, rows: &mut Page) -> Result<(), String> {
    check_width(record, shape.width)?;
    let mut index = 0;
    for (column, cell) in record.iter().take(shape.width).enumerate() {
        let place = |detail: String| match shape.names.get(column) {
            Some(name) => format!("in column {}, {detail}", shown(name.as_bytes())),
            None => format!("in column {column} (counting from 0), {detail}"),
        };
        let value = parse_cell(cell, shape.decimal_comma).map_err(place)?;
        if shape.label == Some(column) {
            rows.info.labels.push(value.ok_or_else(|| place("the label is missing".into()))?);
        } else {
            rows.entries.extend(value.map(|value| Entry { index, value }));
            index += 1;
        }
    }
    rows.offsets.push(rows.entries.len() as u64);
    Ok(())
}

fn parse_cell(cell: &[u8], decimal_comma: bool) -> Result<Option<f32>, String> {
    if is_missing(cell) {
        return Ok(None);
    }
    number(&with_decimal_point(cell, decimal_comma)?, "value").map(Some)
}
