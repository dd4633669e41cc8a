//! Gives a run the packs of another, or those of its mirror.

use std::path::PathBuf;

use super::pack_reader::PackReader;
use crate::error::IoContext;
use crate::format::records::{Extent, Pack};
use crate::store::fs::dir::RunDir;
use crate::store::fs::seam::{File, Open};
use crate::wait::check_interrupt;
use crate::{Result, threads};

impl RunDir {
    /// Links another run's packs into this one, or else copies and syncs them.
    pub fn adopt_packs(&self, owner: &RunDir, packs: &[(u64, Pack)], link: bool) -> Result<()> {
        const OPEN_AT_ONCE: usize = 128;
        let linked = |id| link && self.fs.hard_link(&owner.pack(id), &self.pack(id)).is_ok();
        let unlinked = packs.iter().filter(|(id, _)| !linked(*id));
        let (remote, unlinked): (Vec<_>, Vec<_>) = unlinked.partition(|(id, _)| owner.is_remote(*id));
        for group in unlinked.chunks(OPEN_AT_ONCE) {
            // Opened ahead of the slow part: an open pack outlives its removal by a live owner.
            let sources = group.iter().map(|(id, _)| owner.open_required(&owner.pack(*id), Open::Read));
            for ((id, pack), source) in group.iter().zip(sources.collect::<Result<Vec<_>>>()?) {
                self.copy_pack(&*source, owner.pack(*id), *id, pack.len)?;
            }
        }
        self.download_packs(owner, &Vec::from_iter(remote.into_iter().map(|(id, pack)| (*id, pack.len))), &|_| ())
    }

    /// Fetches whole packs, given with their lengths, from another run's mirror. Each appears once it is synced.
    pub fn download_packs(&self, owner: &RunDir, packs: &[(u64, u64)], progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        const PIECE_BYTES: u64 = 8 << 20;
        const THREADS: usize = 4;
        let download = |&(id, len): &(u64, u64)| {
            owner.remote.as_ref().map(|remote| remote.await_upload(id)).transpose()?;
            self.replace(&format!("{}/{id:016x}.pack", RunDir::PACKS), |file, path| {
                let threads = THREADS.min(len.div_ceil(PIECE_BYTES) as usize);
                threads::spread(threads, (0..len).step_by(PIECE_BYTES as usize), |mut offsets| {
                    (&mut offsets).try_for_each(|offset| {
                        let mut piece = vec![0; (len - offset).min(PIECE_BYTES) as usize];
                        let extent = Extent::Packed { pack: id, offset, len: piece.len() as u64 };
                        PackReader::new(owner).fill(&extent, &mut piece)?;
                        file.write_at(&piece, offset).doing("write", path).map(|()| progress(piece.len() as u64))
                    })
                })
            })
        };
        let threads = THREADS.min(packs.len());
        threads::spread(threads, packs.iter(), |mut packs| (&mut packs).try_for_each(|it| download(it).map(drop)))
            .map(drop)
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
