//! Reads scalars from CSV, with a column for each or a row for each value.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;

use csv::ByteRecord;

use super::columns::{self, Columns, EXTRA, NOT_NUMBERS};
use super::points::Points;
use crate::Result;
use crate::exchange::files::blocks::{Block, Blocks};
use crate::exchange::files::source::{self, Input, unzipped};
use crate::exchange::files::table::{
    DELIMITERS, Records, SAMPLE_ROWS, check_width, has_decimal_comma, is_missing, names_in, with_decimal_point,
};
use crate::exchange::files::{fault, shown};
use crate::exchange::progress::Progress;

const NOT_UTF8: &str = "a name is not in UTF-8; save the file as CSV UTF-8";

/// Whether a spreadsheet could take the name for a formula. Such a name is written after an apostrophe.
pub(super) fn needs_guard(name: &str) -> bool {
    name.trim_start_matches('\'').starts_with(|first: char| "=+-@".contains(first) || first.is_whitespace())
}

fn unguarded(name: &str) -> &str {
    name.strip_prefix('\'').filter(|rest| needs_guard(rest)).unwrap_or(name)
}

/// Epochs do not count, since a data set may have such a column.
pub(crate) fn has_step_column(path: &Path) -> Result<bool> {
    let head = source::text(path, Progress::default())?.next()?;
    Ok(head.and_then(|head| Header::find(&head)).is_some_and(|header| !header.columns.by_epoch))
}

/// Whether a header names a step or an epoch, and has a number below that.
pub(super) fn has_steps_or_epochs(head: &Block) -> bool {
    Header::find(head).is_some_and(|header| !header.is_title && !header.row[0].starts_with(b"#"))
}

pub(super) fn read(path: &Path, progress: Progress<'_>, points: &mut Points) -> Result<()> {
    let mut blocks = source::text(path, progress)?;
    let Some(mut head) = next_rows(&mut blocks)? else { return Ok(()) };
    // A last line without an end comes in a block of its own.
    head.text.extend(next_rows(&mut blocks)?.map(|block| block.text).unwrap_or_default());
    let header = Header::find(&head).ok_or_else(|| fault(path, None, columns::no_step("column of its header")))?;
    let (delimiter, header_line) = (header.delimiter, header.line);
    let mut table = Table::new(header, &head, path).map_err(|detail| fault(path, Some(header_line), detail))?;
    let mut next = Some(head);
    while let Some(block) = next {
        for (line, row) in Records::new(&block, delimiter).filter(|(line, _)| *line > header_line) {
            table.read_row(line, &row, points).map_err(|detail| fault(path, Some(line), detail))?;
        }
        next = next_rows(&mut blocks)?;
    }
    points.drop_repeats(&["__MIN", "__MAX"]);
    // A column of text is a remark, but text among numbers is a mistake.
    let mistakes = table.seen.into_iter().filter_map(|seen| seen.text.filter(|_| seen.number));
    mistakes.min().map_or(Ok(()), |(line, detail)| Err(fault(path, Some(line), detail)))
}

/// A block that does not end inside quotes.
fn next_rows(blocks: &mut Blocks<'_, Input<'_>>) -> Result<Option<Block>> {
    let odd = |block: &Block| memchr::memchr_iter(b'"', &block.text).count() % 2 == 1;
    let Some(mut block) = blocks.next()? else { return Ok(None) };
    let mut open = odd(&block);
    while open && let Some(more) = blocks.next()? {
        open ^= odd(&more);
        block.text.extend(more.text);
    }
    Ok(Some(block))
}

struct Header {
    delimiter: u8,
    line: u64,
    row: ByteRecord,
    columns: Columns,
    is_title: bool,
}

impl Header {
    fn find(head: &Block) -> Option<Self> {
        let mut found = Vec::new();
        for delimiter in DELIMITERS {
            let mut rows = Records::new(head, delimiter).take(SAMPLE_ROWS).peekable();
            while let Some((line, row)) = rows.next() {
                let Some(columns) = Columns::of(&names_in(&row)).filter(|_| row.len() > 1) else { continue };
                // A title may have the word too, but has no step below it.
                let below = rows.peek().and_then(|(_, below)| below.get(columns.step)?.first());
                let is_title = !below.is_some_and(u8::is_ascii_digit);
                found.push(Header { delimiter, line, row, columns, is_title });
            }
        }
        found.into_iter().min_by_key(|header| (header.is_title, header.line))
    }
}

struct Table {
    header: Header,
    names: Vec<String>,
    decimal_comma: bool,
    seen: Vec<Seen>,
}

#[derive(Clone, Default)]
struct Seen {
    number: bool,
    /// The first line with text, and what to say of it.
    text: Option<(u64, String)>,
}

impl Table {
    fn new(header: Header, head: &Block, path: &Path) -> Result<Self, String> {
        str::from_utf8(header.row.as_slice()).map_err(|_| NOT_UTF8)?;
        let mut names: Vec<String> = names_in(&header.row).iter().map(|name| unguarded(name).into()).collect();
        let mut distinct = HashSet::new();
        if let Some(name) = names.iter().find(|name| !name.is_empty() && !distinct.insert(*name)) {
            return Err(format!("two columns are called {}; rename one", shown(name.as_bytes())));
        }
        // TensorBoard's download names its scalar only in the name of the file.
        if let (Columns { time: Some(_), value: Some(value), name: None, .. }, 3) = (&header.columns, distinct.len()) {
            names[*value] = unzipped(path).file_stem().unwrap_or_default().to_string_lossy().into();
        }
        let has_comma = |row: &ByteRecord| {
            row.iter().enumerate().any(|(column, cell)| header.columns.name != Some(column) && has_decimal_comma(cell))
        };
        let decimal_comma =
            Records::new(head, header.delimiter).any(|(line, row)| line > header.line && has_comma(&row));
        Ok(Table { seen: vec![Seen::default(); names.len()], header, names, decimal_comma })
    }

    fn read_row(&mut self, line: u64, row: &ByteRecord, points: &mut Points) -> Result<(), String> {
        let (columns, width) = (&self.header.columns, self.names.len());
        // A logger that appends writes its header again after a restart.
        if *row == self.header.row {
            return Ok(());
        }
        check_width(row, width)?;
        let place = |column: usize, detail| format!("in column {}, {detail}", shown(self.names[column].as_bytes()));
        let pointed = |column| with_decimal_point(&row[column], self.decimal_comma).map_err(|why| place(column, why));
        let parse = |cell: Cow<'_, [u8]>| fast_float2::parse::<f64, _>(cell).ok();
        let step = columns::step(&pointed(columns.step)?)?;
        let time = columns.time.and_then(|column| parse(pointed(column).ok()?));
        for (column, cell) in row.iter().enumerate().take(width).filter(|(column, _)| !columns.is_key(*column)) {
            let (mut name, seen) = (self.names[column].as_str(), &mut self.seen[column]);
            if is_missing(cell) && !cell.eq_ignore_ascii_case(b"nan") {
                continue;
            }
            if name.is_empty() {
                // pandas numbers the rows in a first column that has no name.
                if column == 0 {
                    continue;
                }
                return Err(format!("column {column} (counting from 0) has a value but no name in the header"));
            }
            if let Some(name_column) = columns.name {
                if columns.value != Some(column) {
                    points.skip(EXTRA, name);
                    continue;
                }
                name = unguarded(str::from_utf8(&row[name_column]).map_err(|_| NOT_UTF8)?);
                seen.number = true;
            }
            if let Some(value) = parse(pointed(column)?) {
                seen.number = true;
                points.push(name, step, value, time)?;
            } else {
                seen.text.get_or_insert_with(|| (line, place(column, format!("{} is not a number", shown(cell)))));
                points.skip(NOT_NUMBERS, name);
            }
        }
        Ok(())
    }
}
