//! Reads a dense `.npy` matrix as rows.

use std::path::Path;

use super::Column;
use super::matrix::{BATCH_ITEMS, MAX_ROW_ENTRIES, Rows};
use crate::Result;
use crate::error::IoContext;
use crate::exchange::files::npy::Npy;
use crate::exchange::files::{fault, source};
use crate::exchange::progress::Progress;
use crate::pages::Page;

/// Hands the rows over in order, and returns the number of columns. A NaN is a missing entry.
pub(super) fn read(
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
            progress.tell(length / height as u64 * (first + count) as u64, length);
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
