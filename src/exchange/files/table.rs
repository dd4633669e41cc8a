//! The rows and cells of CSV, as spreadsheets and data frames write them.

use std::borrow::Cow;
use std::io::Cursor;

use csv::{ByteRecord, Reader, ReaderBuilder, Trim};

use super::blocks::Block;
use super::shown;

/// How many rows are looked at to find the delimiter and the header.
pub(crate) const SAMPLE_ROWS: usize = 200;
/// Commas come last, since they also mark decimals.
pub(crate) const DELIMITERS: [u8; 4] = *b"\t;|,";

/// A block's rows that are not empty, each with the line on which it ends.
pub(crate) struct Records {
    reader: Reader<Cursor<Vec<u8>>>,
    first_line: u64,
}

impl Records {
    pub fn new(block: &Block, delimiter: u8) -> Self {
        // The csv crate counts lines rightly only if each one ends with LF alone.
        let mut text = Vec::with_capacity(block.text.len() + 1);
        for (_, line) in block.lines() {
            text.extend_from_slice(line);
            text.push(b'\n');
        }
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
        Records { reader: builder.from_reader(Cursor::new(text)), first_line: block.first_line }
    }
}

impl Iterator for Records {
    type Item = (u64, ByteRecord);

    fn next(&mut self) -> Option<Self::Item> {
        let mut record = ByteRecord::new();
        // A flexible reader of bytes in memory cannot fail.
        while self.reader.read_byte_record(&mut record).ok()? {
            if !record.as_slice().is_empty() {
                return Some(((self.first_line + self.reader.position().line()).saturating_sub(2), record));
            }
        }
        None
    }
}

pub(crate) fn is_missing(cell: &[u8]) -> bool {
    ["", "NA", "N/A", "#N/A", "NaN", "null"].iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
}

/// A header's names, without empty ones at its end.
pub(crate) fn names_in(row: &ByteRecord) -> Vec<String> {
    let mut names: Vec<String> = row.iter().map(|cell| String::from_utf8_lossy(cell).trim().into()).collect();
    // `numpy.savetxt` writes the header as a comment.
    if let Some(name) = names.first().and_then(|name| name.strip_prefix("# ")) {
        names[0] = name.into();
    }
    names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
    names
}

/// Fails unless the row has `width` cells, not counting empty ones after those.
pub(crate) fn check_width(row: &ByteRecord, width: usize) -> Result<(), String> {
    if row.len() < width || row.iter().skip(width).any(|cell| !cell.is_empty()) {
        return Err(format!("this row has {} cells, but the table has {width} columns", row.len()));
    }
    Ok(())
}

/// Whether the cell is a number whose comma cannot separate thousands.
pub(crate) fn has_decimal_comma(cell: &[u8]) -> bool {
    let cell = cell.strip_prefix(b"-").or(cell.strip_prefix(b"+")).unwrap_or(cell);
    let Some(comma) = memchr::memchr(b',', cell) else { return false };
    let (whole, fraction) = (&cell[..comma], &cell[comma + 1..]);
    let thousands = matches!(whole, [b'1'..=b'9', ..])
        && whole.len() <= 3
        && fraction.len() == 3
        && fraction.iter().all(u8::is_ascii_digit);
    !thousands && fast_float2::parse::<f64, _>([whole, b".", fraction].concat()).is_ok()
}

/// The cell with a point for its decimal mark. A number with the other mark is refused.
pub(crate) fn with_decimal_point(cell: &[u8], decimal_comma: bool) -> Result<Cow<'_, [u8]>, String> {
    let numeric = || cell.iter().all(|byte| b"0123456789+-.,eE".contains(byte));
    if cell.contains(if decimal_comma { &b'.' } else { &b',' }) && numeric() {
        let others = if decimal_comma { ", as other cells have decimal commas" } else { "" };
        return Err(format!(
            "{} is ambiguous{others}; write decimals with a point, and no separator between thousands",
            shown(cell)
        ));
    }
    if decimal_comma && numeric() {
        return Ok(cell.iter().map(|&byte| if byte == b',' { b'.' } else { byte }).collect());
    }
    Ok(cell.into())
}
