//! Files that appear whole or not at all.

use std::fs::{File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use super::fault;
use crate::Result;
use crate::error::IoContext;
use crate::store::{Disk, FileSystem, local_path};

/// Lets `write` fill a new file, which then takes the place of `path`. After a failure, `path` is as it was.
pub(crate) fn write_atomically<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let mut draft = Draft::new(path.into())?;
    let written = write(draft.out.get_mut().as_file_mut())?;
    draft.sync()?;
    draft.publish().map(|()| written)
}

/// A rename would put a file in the place of a link or a device.
pub(crate) fn check_replaceable(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(fault(path, None, "it is not a regular file; give a file's name"));
    }
    Ok(())
}

/// A file under a temporary name, which is removed unless it is published.
pub(crate) struct Draft {
    pub path: PathBuf,
    folder: PathBuf,
    pub out: BufWriter<NamedTempFile>,
}

impl Draft {
    pub fn new(path: PathBuf) -> Result<Self> {
        check_replaceable(&path)?;
        let mut folder = local_path(&path)?;
        folder.pop();
        std::fs::create_dir_all(&folder).doing("create", &folder)?;
        let mut builder = tempfile::Builder::new();
        let file = builder.prefix(".lastgood-export-").permissions(Permissions::from_mode(0o666)).tempfile_in(&folder);
        let out = BufWriter::with_capacity(1 << 16, file.doing("create a file in", &folder)?);
        Ok(Draft { path, folder, out })
    }

    pub fn sync(&mut self) -> Result<()> {
        self.out.flush().and_then(|()| self.out.get_ref().as_file().sync_data()).doing("write", &self.path)
    }

    /// Gives a synced draft its name.
    pub fn publish(self) -> Result<()> {
        self.close().publish()
    }

    /// Closes a synced draft, so that thousands can wait to be published.
    pub fn close(self) -> Closed {
        Closed { temporary: self.out.into_parts().0.into_temp_path(), path: self.path, folder: self.folder }
    }
}

pub(crate) struct Closed {
    pub path: PathBuf,
    folder: PathBuf,
    temporary: TempPath,
}

impl Closed {
    pub fn publish(self) -> Result<()> {
        self.temporary.persist(&self.path).doing("write", &self.path)?;
        Disk.sync_dir(&self.folder).doing("sync", &self.folder)
    }
}
