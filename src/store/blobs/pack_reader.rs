//! Reads extents of packs and checks them: from the folder, and failing that from the mirror.

use std::io;
use std::sync::Arc;

use super::compression::Planes;
use super::place::{Codec, Place};
use super::window::Window;
use crate::error::IoContext;
use crate::format::codec::hash;
use crate::format::records::{Extent, Hash};
use crate::store::fs::dir::RunDir;
use crate::store::fs::remote::{Fetched, Remote};
use crate::store::fs::seam::{File, Open};
use crate::{Error, Result, Warning};

const MAX_OPEN: usize = 8;

/// It keeps a few packs open, and never touches sled.
pub(crate) struct PackReader<'a> {
    dir: &'a RunDir,
    open: Vec<(u64, Box<dyn File>)>,
    planes: Option<Planes>,
    /// How many bytes from the next extent's start are about to be read, so that one request can fetch them all.
    pub(super) ahead: u64,
    fetched: Arc<Fetched>,
    pub(super) window: Window,
}

/// One of the places that may hold an extent.
#[derive(Clone, Copy)]
enum Replica<'a> {
    Own,
    Cached,
    Mirrored(&'a Remote),
}

impl<'a> PackReader<'a> {
    pub fn new(dir: &'a RunDir) -> Self {
        PackReader { dir, open: Vec::new(), planes: None, ahead: 0, fetched: Arc::default(), window: Window::default() }
    }

    /// Fills `out` with the extent's bytes. On failure it is left zeroed, not holding wrong ones.
    pub fn read(&mut self, extent: &Extent, expected: &Hash, out: &mut [u8]) -> Result<()> {
        self.read_verified(extent, Codec::Raw, expected, out)
    }

    /// As [`PackReader::read`], for a chunk that may be compressed.
    pub(super) fn read_chunk(&mut self, Place { extent, codec, hash }: &Place, out: &mut [u8]) -> Result<()> {
        self.read_verified(extent, *codec, hash, out)
    }

    /// Reads an extent as it is stored, without checking it.
    pub fn fill(&mut self, extent: &Extent, out: &mut [u8]) -> Result<()> {
        self.any_replica(extent, false, |own, replica| own.fill_from(replica, extent, out))
    }

    fn read_verified(&mut self, extent: &Extent, codec: Codec, expected: &Hash, out: &mut [u8]) -> Result<()> {
        let stored = if codec == Codec::Raw { out.len() } else { out.len().min(extent.len() as usize) };
        let outcome = self.any_replica(extent, true, |own, replica| {
            own.fill_from(replica, extent, &mut out[..stored])?;
            let expanded = match codec {
                Codec::Raw => Some(()),
                Codec::Planes(width) => own.planes.get_or_insert_default().expand(out, stored, usize::from(width)),
                Codec::Zstd => own.planes.get_or_insert_default().expand_frame(out, stored),
            };
            expanded.ok_or_else(|| own.damage(replica, extent, "cannot be decompressed"))?;
            if hash(out) == *expected { Ok(()) } else { Err(own.damage(replica, extent, "fail their checksum")) }
        });
        outcome.inspect_err(|_| out.fill(0))
    }

    /// Calls `read` with one copy after the other, until one is whole. Only a checksum can tell whether the cache is.
    fn any_replica(
        &mut self,
        extent: &Extent,
        verified: bool,
        mut read: impl FnMut(&mut Self, Replica<'a>) -> Result<()>,
    ) -> Result<()> {
        let (Some(remote), &Extent::Packed { pack, offset, len }) = (self.dir.remote.as_deref(), extent) else {
            return read(self, Replica::Own);
        };
        if self.fetched.get(pack, offset, len as usize).is_some() && read(self, Replica::Mirrored(remote)).is_ok() {
            return Ok(());
        }
        let own = read(self, Replica::Own);
        if !matches!(own, Err(Error::Damaged { .. })) {
            return own;
        }
        let is_here = self.open.iter().any(|(id, _)| *id == pack);
        let mut elsewhere = || {
            if !verified {
                return read(self, Replica::Mirrored(remote));
            }
            if read(self, Replica::Cached).is_ok() {
                return Ok(());
            }
            let turn = remote.take_turn(self.dir, (pack, offset), len.max(self.ahead))?;
            if turn.is_some() && read(self, Replica::Cached).is_ok() {
                return Ok(());
            }
            match read(self, Replica::Mirrored(remote)) {
                Err(Error::Damaged { .. }) if !is_here && remote.await_upload(pack)? => {
                    read(self, Replica::Mirrored(remote))
                }
                outcome => outcome,
            }
        };
        match elsewhere() {
            Ok(()) if is_here => {
                remote.warnings.push(Warning::Refetched { path: self.dir.pack(pack) });
                Ok(())
            }
            Err(error) if is_here && !matches!(error, Error::Interrupted) => own,
            outcome => outcome,
        }
    }

    fn fill_from(&mut self, replica: Replica<'_>, extent: &Extent, out: &mut [u8]) -> Result<()> {
        if extent.len() != out.len() as u64 {
            return Err(self.damage(replica, extent, "have the wrong length"));
        }
        let (dir, (pack, offset)) = (
            self.dir,
            match extent {
                Extent::Inline(bytes) => {
                    out.copy_from_slice(bytes);
                    return Ok(());
                }
                Extent::Packed { pack, offset, .. } => (*pack, *offset),
            },
        );
        let outcome = match replica {
            Replica::Own => {
                let index = self.open(pack)?;
                let file = &*self.open[index].1;
                let held = self.window.read((pack, file), offset, out.len(), self.ahead);
                held.map(|bytes| out.copy_from_slice(bytes)).map_or_else(|| file.read_at(out, offset), Ok)
            }
            Replica::Cached => {
                dir.fs.open(&dir.cached_pack(pack), Open::Read).and_then(|file| file.read_at(out, offset))
            }
            Replica::Mirrored(remote) => {
                if self.fetched.get(pack, offset, out.len()).is_none() {
                    self.fetched = Arc::default();
                    self.fetched = remote.fetch(dir, (pack, offset), out.len(), self.ahead)?;
                }
                let bytes = self.fetched.get(pack, offset, out.len());
                return bytes
                    .map(|it| out.copy_from_slice(it))
                    .ok_or_else(|| self.damage(replica, extent, "are missing"));
            }
        };
        match outcome {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(self.damage(replica, extent, "are cut off"))
            }
            other => other.doing("read", &dir.pack_target(pack)),
        }
    }

    /// Returns the pack's position among the open ones.
    fn open(&mut self, pack: u64) -> Result<usize> {
        if let Some(index) = self.open.iter().position(|(id, _)| *id == pack) {
            return Ok(index);
        }
        self.open.truncate(MAX_OPEN - 1);
        self.open.insert(0, (pack, self.dir.open_required(&self.dir.pack(pack), Open::Read)?));
        Ok(0)
    }

    fn damage(&self, replica: Replica<'_>, extent: &Extent, fault: &str) -> Error {
        let &Extent::Packed { pack, offset, len } = extent else {
            return Error::damaged(self.dir.path(RunDir::JOURNAL), format!("some inline bytes {fault}"));
        };
        let path = if let Replica::Mirrored(remote) = replica {
            remote.origin.name(pack, offset)
        } else {
            self.dir.pack(pack)
        };
        Error::damaged(path, format!("the {len} bytes at offset {offset} {fault}"))
    }
}
