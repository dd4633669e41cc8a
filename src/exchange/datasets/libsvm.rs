//! Parses LIBSVM text: `label[:weight] [qid:n] index[:value]...`.

use std::path::Path;

use super::number::number;
use crate::exchange::files::blocks::Block;
use crate::exchange::files::{fault, shown, source};
use crate::exchange::progress::Progress;
use crate::pages::{Entry, Page};

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    /// What is subtracted from each index.
    pub base: u32,
    pub multilabel: bool,
}

/// What every row must agree on.
#[derive(Clone, Copy, PartialEq)]
struct Shape {
    weight: bool,
    qid: bool,
}

impl Shape {
    /// Fails if a row of this shape cannot follow those of shape `first`.
    fn check_after(self, first: Shape) -> Result<(), String> {
        for (field, here, before) in [("weight", self.weight, first.weight), ("qid", self.qid, first.qid)] {
            if here != before {
                let contrast =
                    if here { "has a {}, but earlier rows have none" } else { "has no {}, but earlier rows have one" };
                return Err(format!("this row {}; give one on every row or on none", contrast.replace("{}", field)));
            }
        }
        Ok(())
    }
}

/// A block's rows up to its first fault.
#[derive(Default)]
struct Parsed {
    rows: Page,
    /// The first row's line and shape.
    first: Option<(u64, Shape)>,
    fault: Option<(u64, String)>,
}

/// Hands the file's rows over in order.
pub(super) fn read(
    path: &Path,
    dialect: Dialect,
    progress: Progress<'_>,
    mut consume: impl FnMut(Page) -> crate::Result<()>,
) -> crate::Result<()> {
    let mut shape = None;
    source::text(path, progress)?.parse(
        |block| parse(&block, dialect),
        |Parsed { rows, first, fault: found }| {
            if let Some((line, own)) = first {
                own.check_after(*shape.get_or_insert(own)).map_err(|detail| fault(path, Some(line), detail))?;
            }
            found.map_or(Ok(()), |(line, detail)| Err(fault(path, Some(line), detail)))?;
            consume(rows)
        },
    )
}

fn parse(block: &Block, dialect: Dialect) -> Parsed {
    let mut parsed = Parsed::default();
    parsed.rows.entries.reserve(block.text.len() / 8);
    for (number, line) in block.lines() {
        let line = &line[..memchr::memchr(b'#', line).unwrap_or(line.len())];
        if line.trim_ascii_start().is_empty() {
            continue;
        }
        let row = parse_row(line, dialect, &mut parsed.rows);
        if let Err(fault) = row.and_then(|shape| shape.check_after(parsed.first.get_or_insert((number, shape)).1)) {
            parsed.fault = Some((number, fault));
            break;
        }
    }
    parsed
}

fn parse_row(line: &[u8], dialect: Dialect, rows: &mut Page) -> Result<Shape, String> {
    let mut rest = line;
    let mut shape = Shape { weight: false, qid: false };
    // An empty label list is written as nothing before the first space.
    let unlabelled = dialect.multilabel && line[0].is_ascii_whitespace() && token(&mut { line }).contains(&b':');
    if !unlabelled {
        let head = token(&mut rest);
        let (labels, weight) = match memchr::memchr(b':', head) {
            Some(colon) => (&head[..colon], Some(&head[colon + 1..])),
            None => (head, None),
        };
        parse_labels(labels, dialect, &mut rows.info.labels)?;
        if let Some(weight) = weight {
            rows.info.weights.push(number(weight, "weight")?);
            shape.weight = true;
        }
    }
    if dialect.multilabel {
        rows.info.label_ends.push(rows.info.labels.len() as u64);
    }
    rest = rest.trim_ascii_start();
    if rest.get(..4).is_some_and(|prefix| prefix.eq_ignore_ascii_case(b"qid:")) {
        let qid = &token(&mut rest)[4..];
        let parsed = str::from_utf8(qid).ok().and_then(|qid| qid.parse().ok());
        rows.info
            .qids
            .push(parsed.ok_or_else(|| format!("the qid {} is not a whole number of 0 or more", shown(qid)))?);
        shape.qid = true;
    }
    parse_entries(rest, dialect.base, &mut rows.entries)?;
    rows.offsets.push(rows.entries.len() as u64);
    Ok(shape)
}

fn parse_labels(text: &[u8], dialect: Dialect, labels: &mut Vec<f32>) -> Result<(), String> {
    let list = || text.split(|&byte| byte == b',').map(|label| number(label, "label"));
    if dialect.multilabel {
        return list().try_for_each(|label| label.map(|label| labels.push(label)));
    }
    if text.contains(&b',') && list().all(|label| label.is_ok()) {
        return Err(format!(
            "the label {} has a comma; turn on multilabel if it is a list of labels, and write decimals with a point; a table needs the CSV format",
            shown(text)
        ));
    }
    number(text, "label").map(|label| labels.push(label))
}

/// The hot loop: one pass over the bytes, without cutting them into tokens first.
fn parse_entries(mut rest: &[u8], base: u32, entries: &mut Vec<Entry>) -> Result<(), String> {
    let (start, mut ascending, mut least_next) = (entries.len(), true, 0);
    loop {
        rest = rest.trim_ascii_start();
        if rest.is_empty() {
            break;
        }
        let whole = rest;
        let mut index = 0u64;
        while let [digit @ b'0'..=b'9', tail @ ..] = rest {
            index = (index * 10 + u64::from(digit - b'0')).min(1 << 40);
            rest = tail;
        }
        let mut value = Some(1.0).filter(|_| rest.len() < whole.len());
        if let (Some(_), [b':', tail @ ..]) = (value, rest) {
            let parsed = fast_float2::parse_partial::<f32, _>(tail).ok();
            (value, rest) = (parsed.map(|(value, _)| value), &tail[parsed.map_or(0, |(_, used)| used)..]);
        }
        let ended = rest.first().is_none_or(u8::is_ascii_whitespace);
        let column = index.checked_sub(u64::from(base)).and_then(|column| u32::try_from(column).ok());
        let entry = match (column, value) {
            (Some(index), Some(value)) if ended && value.is_finite() => Entry { index, value },
            _ => unusual_entry(token(&mut { whole }), column, index)?,
        };
        ascending &= index >= least_next;
        least_next = index + 1;
        entries.push(entry);
    }
    if !ascending {
        let row = &mut entries[start..];
        row.sort_unstable_by_key(|entry| entry.index);
        if let Some(pair) = row.windows(2).find(|pair| pair[0].index == pair[1].index) {
            return Err(format!("index {} appears twice", u64::from(pair[0].index) + u64::from(base)));
        }
    }
    Ok(())
}

/// Accepts a written NaN or infinity, and says what is wrong with anything else.
#[cold]
fn unusual_entry(text: &[u8], column: Option<u32>, index: u64) -> Result<Entry, String> {
    let mut parts = text.splitn(2, |&byte| byte == b':');
    let (digits, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or(b"1"));
    match column {
        _ if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) => Err(format!(
            "{} is not an entry; write index:value, with a whole number of 0 or more as the index",
            shown(text)
        )),
        Some(index) => Ok(Entry { index, value: number(value, "value")? }),
        None if index == 0 => Err("index 0 cannot occur with index base 1; import with base 0 or auto".into()),
        None => Err(format!("the index {} is too large; a column's number must fit in 32 bits", shown(digits))),
    }
}

fn token<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let text = rest.trim_ascii_start();
    let token;
    (token, *rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len()));
    token
}

#[cfg(test)]
mod fuzz;
