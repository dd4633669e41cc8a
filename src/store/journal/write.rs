//! Appends to a journal, and writes new generations of it.

use std::io;

use super::read::Reader;
use super::{ENTRY_HEADER, MAGIC, SEAL, advance, origin, seal_of};
use crate::error::IoContext;
use crate::format::codec::{Record, checksum, frame, owned};
use crate::format::random_id;
use crate::format::records::{Entry, EntryHeader, FORMAT, Head, JournalHeader};
use crate::store::fs::dir::RunDir;
use crate::store::fs::seam::{File, Open};
use crate::{Error, Result};

pub(crate) struct Appender {
    dir: RunDir,
    run: u64,
    pub head: Head,
    /// Whether the file may hold anything after `head`, or anything that is not yet durable.
    dirty: bool,
}

impl Appender {
    /// Continues the journal at `head`. What lies beyond it goes at the next [`Appender::truncate_to_head`].
    pub fn new(dir: RunDir, run: u64, head: Head) -> Self {
        Appender { dir, run, head, dirty: true }
    }

    /// Whether a failed append is known to have left nothing behind.
    pub fn is_clean(&self) -> bool {
        !self.dirty
    }

    /// Makes the file end durably at the head, with a whole seal.
    pub fn truncate_to_head(&mut self) -> Result<()> {
        if !self.dirty {
            return Ok(());
        }
        let (file, path) = (self.open()?, self.dir.path(RunDir::JOURNAL));
        file.set_len(self.head.end).doing("truncate", &path)?;
        if self.head.start > 0 {
            write_seal(&*file, &self.head).doing("write", &path)?;
        }
        file.sync().doing("sync", &path)?;
        // The writer that renamed this generation into place may have died before this sync.
        self.dir.sync_dir(&self.dir.root)?;
        self.dirty = false;
        Ok(())
    }

    /// Commits an entry: when this returns, it survives a power cut.
    pub fn append(&mut self, entry: &Record<Entry>) -> Result<()> {
        self.truncate_to_head()?;
        let file = self.open()?;
        let appended = write_entry(&*file, &self.head, entry).and_then(|head| {
            file.sync()?;
            write_seal(&*file, &head)?;
            file.sync()?;
            Ok(head)
        });
        match appended.doing("write", &self.dir.path(RunDir::JOURNAL)) {
            Ok(head) => {
                self.head = head;
                Ok(())
            }
            Err(error) => {
                // A sync that failed once may report success next time, so nothing of it is kept.
                self.dirty = true;
                let _ = self.truncate_to_head();
                Err(error)
            }
        }
    }

    /// Opens the file by its name, and checks that it is as this writer left it.
    fn open(&self) -> Result<Box<dyn File>> {
        let mut reader = Reader::open(&self.dir, self.run)?;
        if !reader.seek(&self.head)? || (!self.dirty && reader.len() != self.head.end) {
            return Err(Error::Displaced { path: self.dir.root.clone() });
        }
        self.dir.open_required(&self.dir.path(RunDir::JOURNAL), Open::Write)
    }
}

/// Replaces the journal with one that opens with `image`, numbered on from entry `start`.
///
/// The new name is durable once the root is synced.
pub(crate) fn write_generation(
    dir: &RunDir,
    run: u64,
    start: u64,
    image: impl FnOnce(&mut dyn FnMut(Record<Entry>) -> Result<()>) -> Result<()>,
) -> Result<Head> {
    dir.replace(RunDir::JOURNAL, |file, path| {
        let mut header =
            JournalHeader { magic: MAGIC, format: FORMAT, run, generation: random_id(), start, image_end: start };
        let mut head = origin(&header);
        image(&mut |entry| {
            head = write_entry(file, &head, &entry).doing("write", path)?;
            write_seal(file, &head).doing("write", path)
        })?;
        header.image_end = head.sequence;
        file.write_at(&frame(&header).0, 0).doing("write", path)?;
        Ok(head)
    })
}

/// The bytes that would continue a journal at `head` with a sealed entry.
pub(crate) fn entry_after(head: &Head, entry: &Record<Entry>) -> Vec<u8> {
    let (header, next) = header_after(head, entry);
    [&header[..], entry.bytes(), &frame(&seal_of(&next)).0].concat()
}

/// An entry's header, and the place after its seal.
fn header_after(head: &Head, entry: &Record<Entry>) -> (Vec<u8>, Head) {
    let (len, checksum) = (entry.bytes().len() as u64, checksum(entry.bytes()));
    let (header, chain) = frame(&EntryHeader { sequence: head.sequence + 1, previous: head.chain, len, checksum });
    (header.to_vec(), advance(head, chain, len, owned(&entry.summary)))
}

fn write_entry(file: &dyn File, head: &Head, entry: &Record<Entry>) -> io::Result<Head> {
    let (header, next) = header_after(head, entry);
    file.write_at(&header, head.end)?;
    file.write_at(entry.bytes(), head.end + ENTRY_HEADER).map(|()| next)
}

fn write_seal(file: &dyn File, head: &Head) -> io::Result<()> {
    file.write_at(&frame(&seal_of(head)).0, head.end - SEAL)
}
