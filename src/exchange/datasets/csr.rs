//! Reads a SciPy CSR matrix in a `.npz` file as rows.

use std::io::{self, BufReader, Read};
use std::path::Path;

use super::Column;
use super::matrix::{MAX_ROW_ENTRIES, Rows};
use crate::Result;
use crate::error::IoContext;
use crate::exchange::files::npy::Npy;
use crate::exchange::files::npz::{self, Archive};
use crate::exchange::files::{fault, shown};
use crate::exchange::progress::Progress;
use crate::pages::Page;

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
pub(super) fn read(
    path: &Path,
    label: Option<&Column>,
    progress: Progress<'_>,
    consume: impl FnMut(Page) -> Result<()>,
) -> Result<u64> {
    // The three arrays are read side by side, each through a handle of its own.
    let (mut first, mut second, mut third) = (npz::open(path)?, npz::open(path)?, npz::open(path)?);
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
            progress.tell((length as f64 * row as f64 / height as f64) as u64, length);
        }
    }
    ends.finish().and(indices.finish()).and(data.finish())?;
    progress.tell(length, length);
    rows.finish(width)
}
