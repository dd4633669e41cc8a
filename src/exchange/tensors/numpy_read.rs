//! Finds the arrays of `.npy` and `.npz` files.
//!
//! What cannot be read in place is first unpacked into a file with no name, on the run's disk.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use memmap2::{Mmap, MmapOptions};

use super::stretch::{Found, Stretch};
use crate::Result;
use crate::error::IoContext;
use crate::exchange::files::npy::{Npy, column_major_index};
use crate::exchange::files::source::open_regular;
use crate::exchange::files::{fault, npz};
use crate::store::Source;

pub(super) fn npy(path: &Path, name: &str, scratch: &Path) -> Result<Found> {
    let (file, length) = open_regular(path)?;
    let file = Arc::new(file);
    let array = Npy::new(BufReader::new(&*file), length, path)?;
    let Some(start) = array.start_in_place() else { return Spool::new(scratch)?.unpack(name, array) };
    let source = Box::new(Stretch { file: file.clone(), path: path.into(), start, size: array.size as u64 });
    Ok(Found { name: name.into(), dtype: array.dtype, shape: array.shape, torch: false, source })
}

/// Members' names are only ever the names of tensors, never paths.
pub(super) fn npz(path: &Path, scratch: &Path) -> Result<Vec<Found>> {
    let mut archive = npz::open(path)?;
    if npz::is_sparse(&archive) {
        return Err(fault(path, None, "it is a SciPy sparse matrix; import it as a data set"));
    }
    let (spool, mut found) = (Spool::new(scratch)?, Vec::new());
    for index in 0..archive.len() {
        let unreadable = |cause| fault(path, None, format!("cannot read its member {index}: {cause}"));
        let member = archive.by_index(index).map_err(unreadable)?;
        if member.is_dir() {
            continue;
        }
        let name = String::from_utf8_lossy(member.name_raw()).into_owned();
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        let (label, length) = (format!("{}, array {name:?}", path.display()), member.size());
        found.push(spool.unpack(name, Npy::new(member, length, Path::new(&label))?)?);
    }
    Ok(found)
}

struct Spool<'a> {
    file: Arc<File>,
    folder: &'a Path,
}

impl<'a> Spool<'a> {
    fn new(folder: &'a Path) -> Result<Self> {
        Ok(Spool { file: Arc::new(tempfile::tempfile_in(folder).doing("create a file in", folder)?), folder })
    }

    fn unpack(&self, name: &str, mut array: Npy<'_, impl Read>) -> Result<Found> {
        let start = (&*self.file).stream_position().doing("write in", self.folder)?;
        array.copy_to(&mut &*self.file, self.folder)?;
        let (dtype, shape) = (array.dtype, array.shape.clone());
        let source: Box<dyn Source> = if array.needs_reordering() {
            // SAFETY: the file has no name, so only this import can write it, and it only appends.
            let map = unsafe { MmapOptions::new().offset(start).len(array.size).map(&*self.file) };
            Box::new(Reordered {
                map: map.doing("map a file in", self.folder)?,
                shape: shape.clone(),
                width: dtype.size(),
            })
        } else {
            Box::new(Stretch { file: self.file.clone(), path: self.folder.into(), start, size: array.size as u64 })
        };
        array.finish().map(|()| Found { name: name.into(), dtype, shape, torch: false, source })
    }
}

/// An array in Fortran order, read in row-major order.
struct Reordered {
    map: Mmap,
    shape: Vec<usize>,
    width: usize,
}

impl Source for Reordered {
    fn size(&self) -> u64 {
        self.map.len() as u64
    }

    fn read(&self, offset: u64, mut out: &mut [u8]) -> Result<()> {
        let (mut index, mut skip) = (offset as usize / self.width, offset as usize % self.width);
        while let Some(part) = out.split_off_mut(..out.len().min(self.width - skip)).filter(|part| !part.is_empty()) {
            part.copy_from_slice(&self.map[column_major_index(index, &self.shape) * self.width + skip..][..part.len()]);
            (index, skip) = (index + 1, 0);
        }
        Ok(())
    }
}
