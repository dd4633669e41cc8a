//! Knows the files of an import by their content.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use twox_hash::{XxHash3_64, XxHash3_128};

use crate::Result;
use crate::error::IoContext;
use crate::exchange::files::fault;
use crate::exchange::files::source::BUFFER_BYTES;
use crate::format::records::Hash;
use crate::wait::check_interrupt;

/// A hash of some files and options.
pub(super) struct Identity {
    pub hash: Hash,
    stamps: Vec<(PathBuf, Stamp)>,
}

type Stamp = (u64, Option<SystemTime>);

fn stamp(path: &Path) -> Result<Stamp> {
    path.metadata().map(|metadata| (metadata.len(), metadata.modified().ok())).doing("read", path)
}

impl Identity {
    /// `None` if one of the files is a pipe, which can be read only once.
    pub fn of(options: &str, files: &[Option<&Path>]) -> Result<Option<Self>> {
        if !files.iter().flatten().all(|path| path.is_file()) {
            return Ok(None);
        }
        let (mut hasher, mut stamps) = (XxHash3_128::new(), Vec::new());
        hasher.write(&XxHash3_64::oneshot(options.as_bytes()).to_le_bytes());
        for file in files {
            hasher.write(&[u8::from(file.is_some())]);
            let Some(path) = *file else { continue };
            let stamp = stamp(path)?;
            hasher.write(&stamp.0.to_le_bytes());
            stamps.push((path.into(), stamp));
            let mut input = BufReader::with_capacity(BUFFER_BYTES, File::open(path).doing("open", path)?);
            while let bytes @ [_, ..] = input.fill_buf().doing("read", path)? {
                check_interrupt()?;
                hasher.write(bytes);
                let read = bytes.len();
                input.consume(read);
            }
        }
        Ok(Some(Identity { hash: hasher.finish_128().to_le_bytes(), stamps }))
    }

    /// Fails if a file was written since it was hashed, as the hash would then stand for other rows.
    pub fn check(&self) -> Result<()> {
        self.stamps.iter().try_for_each(|(path, before)| match stamp(path)? == *before {
            true => Ok(()),
            false => Err(fault(path, None, "it changed while it was being read; import it once it is complete")),
        })
    }
}
