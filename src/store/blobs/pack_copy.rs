//! Gives a fork its parent's packs.

use std::path::PathBuf;

use crate::Result;
use crate::error::IoContext;
use crate::format::records::Pack;
use crate::store::fs::dir::RunDir;
use crate::store::fs::seam::{File, Open};
use crate::wait::check_interrupt;

impl RunDir {
    /// Links another run's packs into this one, or else copies and syncs them.
    pub fn adopt_packs(&self, owner: &RunDir, packs: &[(u64, Pack)], link: bool) -> Result<()> {
        const OPEN_AT_ONCE: usize = 128;
        let linked = |id| link && self.fs.hard_link(&owner.pack(id), &self.pack(id)).is_ok();
        let unlinked: Vec<_> = packs.iter().filter(|(id, _)| !linked(*id)).collect();
        for group in unlinked.chunks(OPEN_AT_ONCE) {
            // Opened ahead of the slow part: an open pack outlives its removal by a live owner.
            let sources = group.iter().map(|(id, _)| owner.open_required(&owner.pack(*id), Open::Read));
            for ((id, pack), source) in group.iter().zip(sources.collect::<Result<Vec<_>>>()?) {
                self.copy_pack(&*source, owner.pack(*id), *id, pack.len)?;
            }
        }
        Ok(())
    }

    fn copy_pack(&self, source: &dyn File, from: PathBuf, id: u64, len: u64) -> Result<()> {
        const PIECE_BYTES: u64 = 4 << 20;
        let to = self.pack(id);
        let copy = self.fs.open(&to, Open::Create).doing("create", &to)?;
        let mut buffer = vec![0; len.min(PIECE_BYTES) as usize];
        // A pack that has lost its end is copied as it is, and `verify` says the same of both runs.
        let len = len.min(source.len().doing("read", &from)?);
        for offset in (0..len).step_by(PIECE_BYTES as usize) {
            check_interrupt()?;
            let piece = &mut buffer[..(len - offset).min(PIECE_BYTES) as usize];
            source.read_at(piece, offset).doing("read", &from)?;
            copy.write_at(piece, offset).doing("write", &to)?;
        }
        copy.sync().doing("sync", &to)
    }
}
