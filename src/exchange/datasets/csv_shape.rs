//! Works out from a table's first rows how it is written: delimiter, title, header, label and decimal mark.

use csv::ByteRecord;

use super::Column;
use crate::Error;
use crate::exchange::files::blocks::Block;
use crate::exchange::files::shown;
use crate::exchange::files::table::{DELIMITERS, Records, SAMPLE_ROWS, has_decimal_comma, is_missing, names_in};

const LABEL_NAMES: [&str; 3] = ["label", "target", "y"];

pub(super) struct Shape {
    pub delimiter: u8,
    pub decimal_comma: bool,
    /// Empty without a header.
    pub names: Vec<String>,
    pub width: usize,
    pub label: Option<usize>,
    /// No data comes before this line.
    pub first_line: u64,
}

impl Shape {
    /// A failure comes with its line, if it has one.
    pub fn of(head: &Block, label: Option<&Column>) -> Result<Self, (Option<u64>, String)> {
        let sample = |delimiter| Records::new(head, delimiter).take(SAMPLE_ROWS).collect::<Vec<_>>();
        let splits = |&delimiter: &u8| sample(delimiter).last().is_some_and(|(_, row)| row.len() > 1);
        let delimiter = DELIMITERS.into_iter().find(splits).unwrap_or(b',');
        let rows = sample(delimiter);
        let wanted: &[&str] = match label {
            Some(Column::Name(name)) => &[name],
            _ => &LABEL_NAMES,
        };
        let (header, start) = find_header(&rows, wanted);
        let names = header.map(|(_, row)| names_in(row)).unwrap_or_default();
        let at_header = |detail| (header.map(|(line, _)| *line), detail);
        if names.first().is_some_and(String::is_empty) {
            return Err(at_header(
                "the first column has no name; name it, or leave it out if it numbers the rows (index=False in pandas)"
                    .into(),
            ));
        }
        let width = if header.is_some() { names.len() } else { rows.get(start).map_or(0, |(_, row)| row.len()) };
        let label = find_label(label, &names, width).map_err(at_header)?;
        let first_line = start.checked_sub(1).map_or(0, |before| rows[before].0 + 1);
        let decimal_comma = Records::new(head, delimiter)
            .take(50 * SAMPLE_ROWS)
            .any(|(line, row)| line >= first_line && row.iter().any(has_decimal_comma));
        Ok(Shape { delimiter, decimal_comma, names, width, label, first_line })
    }
}

/// How many cells hold numbers, and how many hold text.
fn census(row: &ByteRecord) -> (usize, usize) {
    let is_number = |cell: &&[u8]| {
        let digits: Vec<u8> = cell.iter().copied().filter(|byte| !b",.".contains(byte)).collect();
        fast_float2::parse::<f64, _>(digits).is_ok()
    };
    let filled = || row.iter().filter(|cell| !is_missing(cell));
    let numbers = filled().filter(is_number).count();
    (numbers, filled().count() - numbers)
}

/// The header, and the position of the first row of data. Text in any other row is then an error, never skipped.
fn find_header<'a>(rows: &'a [(u64, ByteRecord)], labels: &[&str]) -> (Option<&'a (u64, ByteRecord)>, usize) {
    let names_label =
        |row| names_in(row).iter().any(|name| labels.iter().any(|label| name.eq_ignore_ascii_case(label)));
    let above_data = rows.iter().take_while(|(_, row)| {
        let (numbers, texts) = census(row);
        texts > 0 && (numbers == 0 || numbers + texts <= 2 || names_label(row))
    });
    let (above, width) = (above_data.count(), rows.last().map_or(0, |(_, row)| row.len()));
    let named = |row: &ByteRecord| row.iter().filter(|cell| !cell.is_empty()).count();
    // A title may hold the delimiter, so a row that is as wide as the data comes first.
    let fullest = (0..above).rev().max_by_key(|&at| (rows[at].1.len() == width, named(&rows[at].1)));
    let Some(at) = fullest else { return (None, 0) };
    let row = &rows[at].1;
    let is_title = |row: &ByteRecord| named(row) == 1 && !row[0].is_empty() && (width > 2 || row.len() < width);
    if (census(row).0 == 0 || names_label(row)) && !is_title(row) {
        return (Some(&rows[at]), at + 1);
    }
    (None, rows[..above].iter().take_while(|(_, row)| is_title(row)).count())
}

fn find_label(label: Option<&Column>, names: &[String], width: usize) -> Result<Option<usize>, String> {
    let only = |matches: &dyn Fn(&str) -> bool| {
        let mut found = (0..names.len()).filter(|&column| matches(&names[column]));
        match (found.next(), found.next()) {
            (Some(one), Some(other)) => Err(format!(
                "columns {one} and {other} are both called {}; give the label column's number",
                shown(names[one].as_bytes())
            )),
            (one, _) => Ok(one),
        }
    };
    let like = |wanted: &str| only(&|name| name.eq_ignore_ascii_case(wanted)).transpose();
    match label {
        None => LABEL_NAMES.into_iter().find_map(like).transpose(),
        Some(Column::None) => Ok(None),
        Some(Column::Number(number)) if *number < width => Ok(Some(*number)),
        Some(Column::Number(number)) => Err(format!("there is no column {number}; its {width} columns count from 0")),
        Some(Column::Name(_)) if names.is_empty() => Err("it has no header; give the label column's number".into()),
        Some(Column::Name(wanted)) => {
            let found = only(&|name| name == wanted).transpose().or_else(|| like(wanted));
            let known = names.iter().map(|name| shown(name.as_bytes()));
            found
                .unwrap_or_else(|| Err(Error::unknown("column", shown(wanted.as_bytes()), known).to_string()))
                .map(Some)
        }
    }
}
