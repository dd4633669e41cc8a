//! Packs: files of values that are too large for a tree. A pack never changes once a row names it.
//!
//! A pack has no structure of its own. Rows and bundles say what lies where, and with which hash.

use std::io;
use std::path::{Path, PathBuf};

use crate::error::IoContext;
use crate::format::random_id;
use crate::format::records::{Extent, Pack, PackContent};
use crate::store::fs::dir::RunDir;
use crate::store::fs::seam::{File, Open};
use crate::{Error, Result};

/// A pack that this process created. It is unlinked when dropped, unless it is kept.
pub(crate) struct PackWriter {
    pub id: u64,
    pub record: Pack,
    file: Box<dyn File>,
    dir: RunDir,
    path: PathBuf,
    direct: bool,
    kept: bool,
}

impl PackWriter {
    /// What direct writes must be aligned to, in memory and in the file.
    pub const BLOCK_BYTES: usize = 4096;

    pub fn create(dir: &RunDir, content: PackContent) -> Result<Self> {
        let id = random_id();
        Self::create_at(dir, id, dir.pack(id), content)
    }

    /// Creates the pack in another folder, given by its absolute path, and links to it from the run.
    pub fn create_in(dir: &RunDir, folder: &Path, content: PackContent) -> Result<Self> {
        let id = random_id();
        let (link, path) = (dir.pack(id), folder.join(dir.outside_name(id)));
        // The link comes first, so that the next writer finds whatever a kill leaves.
        dir.fs.symlink(&path, &link).doing("create", &link)?;
        let pack = Self::create_at(dir, id, path, content).inspect_err(|_| drop(dir.fs.remove(&link)))?;
        dir.sync_dir(folder).map(|()| pack)
    }

    fn create_at(dir: &RunDir, id: u64, path: PathBuf, content: PackContent) -> Result<Self> {
        let file = dir.open(&path, Open::Create)?;
        Ok(PackWriter {
            id,
            record: Pack { len: 0, content },
            file,
            dir: dir.clone(),
            path,
            direct: false,
            kept: false,
        })
    }

    /// Takes over a pack that another process has written and synced.
    pub fn adopt(dir: &RunDir, id: u64, record: Pack) -> Result<Self> {
        let path = dir.pack(id);
        let file = dir.open_required(&path, Open::Read)?;
        let pack = PackWriter { id, record, file, dir: dir.clone(), path, direct: false, kept: false };
        match pack.file.len().doing("read", &pack.path)? == pack.record.len {
            true => Ok(pack),
            false => Err(Error::damaged(&pack.path, "it is not as long as the rank that wrote it says")),
        }
    }

    /// Bypasses the page cache, where the file system allows, for as long as writes are aligned.
    pub fn go_direct(&mut self) {
        self.direct = self.file.set_direct(true).is_ok();
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<Extent> {
        let offset = self.record.len;
        let mut written = self.file.write_at(bytes, offset);
        if self.direct && written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::InvalidInput) {
            self.direct = false;
            written = self.file.set_direct(false).and_then(|()| self.file.write_at(bytes, offset));
        }
        written.doing("write", &self.path)?;
        self.record.len += bytes.len() as u64;
        Ok(Extent::Packed { pack: self.id, offset, len: bytes.len() as u64 })
    }

    /// Makes the contents durable. After a failure the pack must be abandoned.
    pub fn sync(&self) -> Result<()> {
        self.file.sync().doing("sync", &self.path)
    }

    /// Marks the pack as one that the journal may refer to.
    pub fn keep(&mut self) {
        self.kept = true;
    }
}

impl Drop for PackWriter {
    fn drop(&mut self) {
        if !self.kept {
            self.dir.discard_pack(self.id);
        }
    }
}

impl Extent {
    pub(crate) fn len(&self) -> u64 {
        match self {
            Extent::Inline(bytes) => bytes.len() as u64,
            Extent::Packed { len, .. } => *len,
        }
    }
}
