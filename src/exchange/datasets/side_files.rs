//! The files beside a data file that give its groups, weights and base margins.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::number::number;
use crate::Result;
use crate::exchange::files::blocks::Blocks;
use crate::exchange::files::source::{self, Input};
use crate::exchange::files::{fault, shown};
use crate::pages::{DatasetWriter, Page};

/// The paths of the groups, the weights and the base margins.
pub(super) type Paths = [Option<PathBuf>; 3];

pub(super) const GROUP: &str = "group";
/// LightGBM's name for the groups.
const QUERY: &str = "query";
const WEIGHT: &str = "weight";
pub(super) const BASE_MARGIN: &str = "base_margin";
pub(super) const EXTENSIONS: [&str; 4] = [GROUP, QUERY, WEIGHT, BASE_MARGIN];

pub(super) fn find(data: &Path) -> Result<Paths> {
    Ok([find_one(data, &[GROUP, QUERY])?, find_one(data, &[WEIGHT])?, find_one(data, &[BASE_MARGIN])?])
}

fn find_one(data: &Path, extensions: &[&str]) -> Result<Option<PathBuf>> {
    let mut stems = vec![data.to_owned(), source::unzipped(data)];
    stems.dedup();
    let plain = stems.iter().flat_map(|stem| extensions.iter().map(|extension| stem.with_added_extension(extension)));
    let mut found = plain.flat_map(|path| [path.with_added_extension("gz"), path]).filter(|path| path.exists());
    match (found.next(), found.next()) {
        (Some(one), Some(other)) => {
            Err(fault(&one, None, format!("{} is a side file of the same kind; remove one", other.display())))
        }
        (one, _) => Ok(one),
    }
}

/// Reads the side files in step with the rows.
pub(super) struct SideFiles<'a> {
    groups: Option<Numbers<'a, u64>>,
    weights: Option<Numbers<'a, f32>>,
    base_margins: Option<Numbers<'a, f32>>,
    rows: u64,
    grouped: u64,
}

impl<'a> SideFiles<'a> {
    pub fn open([groups, weights, base_margins]: &'a Paths) -> Result<Self> {
        Ok(SideFiles {
            groups: Numbers::open(groups, group_size)?,
            weights: Numbers::open(weights, |text| number(text, "weight"))?,
            base_margins: Numbers::open(base_margins, |text| number(text, "base margin"))?,
            rows: 0,
            grouped: 0,
        })
    }

    /// Pushes the rows, with what the side files say of them.
    pub fn push(&mut self, mut rows: Page, writer: &mut DatasetWriter) -> Result<()> {
        let count = rows.view().rows();
        self.rows += count as u64;
        let fields =
            [(&mut self.weights, &mut rows.info.weights), (&mut self.base_margins, &mut rows.info.base_margins)];
        for (file, field) in fields {
            let Some(file) = file else { continue };
            field.clear();
            for _ in 0..count {
                let short = "but the data has more rows; give one number for each row";
                field.push(
                    file.next()?.ok_or_else(|| file.fault(format!("it ends after {} numbers, {short}", file.count)))?,
                );
            }
        }
        while let Some(file) = self.groups.as_mut().filter(|_| self.grouped < self.rows) {
            let short = || format!("the group sizes sum to {}, but the data has more rows", self.grouped);
            let size = file.next()?.ok_or_else(|| file.fault(short()))?;
            self.grouped = self.grouped.saturating_add(size);
            writer.add_group(size);
        }
        writer.push(rows.view())
    }

    /// Fails unless every side file ends with the rows.
    pub fn finish(self) -> Result<()> {
        let SideFiles { groups, weights, base_margins, rows, mut grouped } = self;
        for mut file in [weights, base_margins].into_iter().flatten() {
            if file.next()?.is_some() {
                return Err(file.fault(format!("the data has only {rows} rows; give one number for each row")));
            }
        }
        let Some(mut file) = groups else { return Ok(()) };
        if grouped == rows {
            grouped = grouped.saturating_add(file.next()?.unwrap_or(0));
        }
        match grouped == rows {
            true => Ok(()),
            false => Err(file.fault(format!("the group sizes reach {grouped} here, but the data has {rows} rows"))),
        }
    }
}

/// Also takes `2.000e+00`, which is how `numpy.savetxt` writes integers.
fn group_size(text: &[u8]) -> Result<u64, String> {
    let size = fast_float2::parse::<f64, _>(text).ok().filter(|size| *size >= 1.0 && size.fract() == 0.0);
    size.map(|size| size as u64)
        .ok_or_else(|| format!("the group size {} is not a whole number of 1 or more", shown(text)))
}

type Parser<T> = fn(&[u8]) -> Result<T, String>;

/// A file of numbers between white space.
struct Numbers<'a, T> {
    path: &'a Path,
    blocks: Blocks<'a, Input<'a>>,
    parse: Parser<T>,
    ready: VecDeque<(u64, T)>,
    /// The line of the last number taken.
    line: u64,
    count: u64,
}

impl<'a, T> Numbers<'a, T> {
    fn open(path: &'a Option<PathBuf>, parse: Parser<T>) -> Result<Option<Self>> {
        let Some(path) = path else { return Ok(None) };
        let blocks = source::text(path, Default::default())?;
        Ok(Some(Numbers { path, blocks, parse, ready: VecDeque::new(), line: 1, count: 0 }))
    }

    fn next(&mut self) -> Result<Option<T>> {
        while self.ready.is_empty()
            && let Some(block) = self.blocks.next()?
        {
            for (line, text) in block.lines() {
                let text = &text[..memchr::memchr(b'#', text).unwrap_or(text.len())];
                for word in text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()) {
                    self.ready
                        .push_back((line, (self.parse)(word).map_err(|detail| fault(self.path, Some(line), detail))?));
                }
            }
        }
        Ok(self.ready.pop_front().map(|(line, value)| {
            (self.line, self.count) = (line, self.count + 1);
            value
        }))
    }

    fn fault(&self, detail: String) -> crate::Error {
        fault(self.path, Some(self.line), detail)
    }
}
