//! Opens NumPy's `.npz` archives.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use zip::ZipArchive;

use super::fault;
use super::source::open_regular;
use crate::Result;

pub(crate) type Archive = ZipArchive<BufReader<File>>;

pub(crate) fn open(path: &Path) -> Result<Archive> {
    ZipArchive::new(BufReader::new(open_regular(path)?.0)).map_err(|cause| {
        fault(path, None, format!("it is not a whole .npz file ({cause}); unpack it if it is gzipped"))
    })
}

/// Whether `scipy.sparse.save_npz` wrote it, in any layout.
pub(crate) fn is_sparse(archive: &Archive) -> bool {
    ["format.npy", "shape.npy", "data.npy"].iter().all(|name| archive.index_for_name(name).is_some())
}
