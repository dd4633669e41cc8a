//! Reads a dense `.npy` matrix, or a SciPy CSR matrix in a `.npz`, as rows.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use zip::ZipArchive;

use super::Column;
use super::libsvm::shown;
use super::npy::Npy;
use super::source::{self, Progress, fault};
use crate::Result;
use crate::error::IoContext;
use crate::pages::{Entry, Page};
use crate::storage::wait::check_interrupt;

const BATCH_ITEMS: usize = 1 << 20;
/// A row is held in memory whole.
const MAX_ROW_ENTRIES: usize = 1 << 24;

/// Gathers a matrix's rows into batches, and takes the label column out.
struct Rows<'a, F> {
    path: &'a Path,
    label: Option<usize>,
    batch: Page,
    done: usize,
    consume: F,
}

impl<'a, F: FnMut(Page) -> Result<()>> Rows<'a, F> {
    fn new(path: &'a Path, label: Option<&Column>, columns: usize, consume: F) -> Result<Self> {
        let label = match label {
            None | Some(Column::None) => None,
            Some(Column::Number(number)) if *number < columns => Some(*number),
            Some(_) => {
                return Err(fault(
                    path,
                    None,
                    format!("give the label as the number, from 0, of one of its {columns} columns"),
                ));
            }
        };
        Ok(Rows { path, label, batch: Page::new(), done: 0, consume })
    }

    /// `absent` is the label of a row that has no entry in the label column.
    fn push(&mut self, cells: impl Iterator<Item = (usize, f64)>, absent: Option<f32>) -> Result<()> {
        let (mut label, row) = (absent, self.done);
        for (column, wide) in cells {
            let value = wide as f32;
            if value.is_infinite() && wide.is_finite() {
                let detail = format!("the value {wide:e} at [{row}, {column}] is too large for a 32-bit float");
                return Err(fault(self.path, None, detail));
            }
            if self.label == Some(column) {
                label = Some(value);
            } else {
                let index = column - usize::from(self.label.is_some_and(|label| label < column));
                self.batch.entries.push(Entry { index: index as u32, value });
            }
        }
        if let Some(column) = self.label {
            let missing = || fault(self.path, None, format!("the label at [{row}, {column}] is missing"));
            self.batch.info.labels.push(label.ok_or_else(missing)?);
        }
        self.batch.offsets.push(self.batch.entries.len() as u64);
        self.done += 1;
        if self.batch.entries.len() + self.batch.offsets.len() >= BATCH_ITEMS {
            check_interrupt()?;
            (self.consume)(std::mem::take(&mut self.batch))?;
        }
        Ok(())
    }

    /// Returns the number of columns without the label's.
    fn finish(mut self, columns: usize) -> Result<u64> {
        (self.consume)(self.batch).map(|()| (columns - usize::from(self.label.is_some())) as u64)
    }
}

/// Hands the rows over in order, and returns the number of columns. A NaN is a missing entry.
pub(super) fn read_dense(
    path: &Path,
    label: Option<&Column>,
    progress: Progress<'_>,
    consume: impl FnMut(Page) -> Result<()>,
) -> Result<u64> {
    let (input, zipped) = source::open(path, progress)?;
    let seekable = !zipped && path.is_file();
    let length = if seekable { path.metadata().doing("read", path)?.len() } else { u64::MAX };
    let mut array = Npy::new(input, length, path)?;
    let &[height, width @ 1..=MAX_ROW_ENTRIES] = array.shape.as_slice() else {
        let detail = format!("its shape is {:?}; reshape it to rows and 1 to {MAX_ROW_ENTRIES} columns", array.shape);
        return Err(fault(path, None, detail));
    };
    if array.column_major && !seekable {
        return Err(fault(path, None, "a matrix in Fortran order is read in strips; unpack it into a regular file"));
    }
    let mut strips = array.column_major.then(|| Npy::open(path)).transpose()?;
    let mut rows = Rows::new(path, label, width, consume)?;
    let (step, mut cells) = ((BATCH_ITEMS / width).max(1), Vec::new());
    for first in (0..height).step_by(step) {
        let count = step.min(height - first);
        cells.clear();
        let (row_stride, column_stride) = if let Some(strips) = &mut strips {
            for column in 0..width {
                strips.seek(column * height + first)?;
                strips.numbers(count, &mut cells)?;
            }
            progress(length / height as u64 * (first + count) as u64, length);
            (1, count)
        } else {
            array.numbers(count * width, &mut cells)?;
            (width, 1)
        };
        for row in 0..count {
            let row = (0..width).map(|column| (column, cells[row * row_stride + column * column_stride]));
            rows.push(row.filter(|(_, value)| !value.is_nan()), None)?;
        }
    }
    if strips.is_none() {
        array.finish()?;
    }
    rows.finish(width)
}

type Archive = ZipArchive<BufReader<File>>;

fn archive(path: &Path) -> Result<Archive> {
    ZipArchive::new(BufReader::new(File::open(path).doing("open", path)?)).map_err(|cause| {
        fault(path, None, format!("it is not a whole .npz file ({cause}); unpack it if it is gzipped"))
    })
}

fn member<'a>(archive: &'a mut Archive, name: &str, path: &Path) -> Result<(impl Read + use<'a>, u64)> {
    let member = archive.by_name(&format!("{name}.npy")).map_err(|cause| {
        let advice = "save a CSR matrix with scipy.sparse.save_npz, or a dense one with numpy.save";
        fault(path, None, format!("it is not a SciPy sparse matrix ({name}.npy: {cause}); {advice}"))
    })?;
    let length = member.size();
    Ok((BufReader::new(member), length))
}

fn array<'a>(archive: &'a mut Archive, name: &str, path: &'a Path) -> Result<Npy<'a, impl Read + use<'a>>> {
    member(archive, name, path).and_then(|(input, length)| Npy::new(input, length, path))
}

fn check_layout(archive: &mut Archive, path: &Path) -> Result<()> {
    let mut bytes = Vec::new();
    io::copy(&mut member(archive, "format", path)?.0.take(4096), &mut bytes).doing("read", path)?;
    // The header ends with a line end, and the name follows it in bytes or in UTF-32.
    let mut layout = bytes.split_off(memchr::memrchr(b'\n', &bytes).map_or(0, |end| end + 1));
    layout.retain(|&byte| byte != 0);
    match &layout[..] {
        b"csr" => Ok(()),
        other => {
            Err(fault(path, None, format!("its layout is {}, not CSR; save matrix.tocsr() instead", shown(other))))
        }
    }
}

/// Hands the rows over in order, and returns the number of columns. As in SciPy, repeated entries add up.
pub(super) fn read_csr(
    path: &Path,
    label: Option<&Column>,
    progress: Progress<'_>,
    consume: impl FnMut(Page) -> Result<()>,
) -> Result<u64> {
    // The three arrays are read side by side, each through a handle of its own.
    let (mut first, mut second, mut third) = (archive(path)?, archive(path)?, archive(path)?);
    let length = path.metadata().doing("read", path)?.len();
    check_layout(&mut first, path)?;
    let (height, width) = {
        let (mut array, mut shape) = (array(&mut first, "shape", path)?, Vec::new());
        array.numbers(array.count().min(3), &mut shape)?;
        match shape[..] {
            [height, width] if width <= 2f64.powi(32) => (height as usize, width as usize),
            _ => {
                return Err(fault(
                    path,
                    None,
                    "it must have two dimensions, and a column's number must fit in 32 bits",
                ));
            }
        }
    };
    let mut ends = array(&mut first, "indptr", path)?;
    let (mut indices, mut data) = (array(&mut second, "indices", path)?, array(&mut third, "data", path)?);
    let broken = |detail: String| fault(path, None, format!("it is not a valid CSR matrix: {detail}"));
    if ends.count().checked_sub(1) != Some(height) || indices.count() != data.count() || ends.number()? != 0.0 {
        return Err(broken("its shape, indptr, indices and data do not fit together".into()));
    }
    let mut rows = Rows::new(path, label, width, consume)?;
    let (mut start, mut columns, mut values, mut cells) = (0, Vec::new(), Vec::new(), Vec::new());
    for row in 0..height {
        let end = ends.number()?;
        if !(start as f64..=data.count() as f64).contains(&end) {
            return Err(broken(format!("indptr falls, or passes the data, at row {row}")));
        }
        let count = end as usize - start;
        if count > MAX_ROW_ENTRIES {
            return Err(fault(path, None, format!("row {row} has {count} entries; the limit is {MAX_ROW_ENTRIES}")));
        }
        start += count;
        indices.numbers(count, &mut columns)?;
        data.numbers(count, &mut values)?;
        if let Some(column) = columns.iter().find(|column| !(0.0..width as f64).contains(*column)) {
            return Err(broken(format!("row {row} has the index {column}, but there are {width} columns")));
        }
        cells.extend(columns.drain(..).map(|column| column as usize).zip(values.drain(..)));
        cells.sort_by_key(|cell| cell.0);
        let sum = |same: &[(usize, f64)]| (same[0].0, same[1..].iter().fold(same[0].1, |sum, cell| sum + cell.1));
        rows.push(cells.chunk_by(|a, b| a.0 == b.0).map(sum), Some(0.0))?;
        cells.clear();
        if row % 4096 == 0 {
            progress((length as f64 * row as f64 / height as f64) as u64, length);
        }
    }
    ends.finish().and(indices.finish()).and(data.finish())?;
    progress(length, length);
    rows.finish(width)
}
