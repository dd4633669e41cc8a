//! Reads a journal, and tells a torn tail from damage.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use rkyv::util::AlignedVec;

use super::{ENTRY_HEADER, FILE_HEADER, MAGIC, SEAL, SEAL_MAGIC, advance, last_entry, origin, seal_of};
use crate::error::IoContext;
use crate::format::codec::{self, Record, Stored, checksum, frame_len, unframe};
use crate::format::records::{Entry, EntryHeader, FORMAT, Head, JournalHeader, Seal, Summary};
use crate::store::fs::dir::RunDir;
use crate::store::fs::seam::{File, Open};
use crate::{Error, Result};

const SEARCH_WINDOW_BYTES: u64 = 1 << 20;
/// Most entries are small, so they are read many at a time.
const READ_AHEAD_BYTES: u64 = 64 << 10;

/// A walk through the journal, up to the length that it had when it was opened.
pub(crate) struct Reader {
    file: Box<dyn File>,
    path: PathBuf,
    len: u64,
    header: JournalHeader,
    /// Bytes that were read ahead, and where they start.
    ahead: (u64, AlignedVec),
    /// The place after the last entry that was returned.
    pub head: Head,
    /// Whether that entry is whole but its seal, the last in the file, is not.
    pub bad_seal: bool,
}

impl Reader {
    pub fn open(dir: &RunDir, run: u64) -> Result<Self> {
        let reader = Self::open_any(dir)?;
        if reader.header.run != run {
            dir.check_present()?;
            // `FORMAT` has no checksum, so the writer's note decides which of the two is wrong.
            if last_entry::read(dir, reader.header.run) > 0 {
                return Err(Error::damaged(dir.path(RunDir::FORMAT), "its run id is not the one in the journal"));
            }
            return Err(Error::damaged(reader.path, "its run id is not the one in FORMAT"));
        }
        Ok(reader)
    }

    fn open_any(dir: &RunDir) -> Result<Self> {
        match Self::open_unchecked(dir)? {
            (reader, Some(_)) => Ok(reader),
            (reader, None) => Err(Error::damaged(reader.path, "its header fails its checksum")),
        }
    }

    /// Also returns the header, if it is whole. Without one, only bytes and frames can be read.
    pub(super) fn open_unchecked(dir: &RunDir) -> Result<(Self, Option<JournalHeader>)> {
        let path = dir.path(RunDir::JOURNAL);
        let file = dir.open_required(&path, Open::Read)?;
        let len = file.len().doing("read", &path)?;
        let mut bytes = [0; FILE_HEADER as usize];
        if len >= FILE_HEADER {
            file.read_at(&mut bytes, 0).doing("read", &path)?;
        }
        let found = unframe::<JournalHeader>(&bytes).map(|(header, _)| header).filter(|header| header.magic == MAGIC);
        let blank = JournalHeader { magic: MAGIC, format: FORMAT, run: 0, generation: 0, start: 0, image_end: 0 };
        let header = found.clone().unwrap_or(blank);
        if header.format > FORMAT {
            return Err(Error::NewerFormat { path: dir.root.clone(), found: header.format, supported: FORMAT });
        }
        let ahead = Default::default();
        Ok((Reader { file, path, len, head: origin(&header), header, ahead, bad_seal: false }, found))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// The number of the entry that ends this generation's opening image.
    pub fn image_end(&self) -> u64 {
        self.header.image_end
    }

    /// Continues from `head` if this file still passes through it.
    pub fn seek(&mut self, head: &Head) -> Result<bool> {
        let found = head.generation == self.header.generation
            && head.end <= self.len
            && (head.start == 0 || self.frame::<EntryHeader>(head.start)?.is_some_and(|(_, sum)| sum == head.chain));
        if found {
            (self.head, self.bad_seal) = (*head, false);
        }
        Ok(found)
    }

    /// Whether this journal can have come by `head`: it passes through it, or its generation began later.
    pub fn may_continue(&mut self, head: &Head) -> Result<bool> {
        if head.generation == self.header.generation { self.seek(head) } else { Ok(self.header.start >= head.sequence) }
    }

    /// Bytes from before the head. Its seal is whole in them, even if the file's is still being written.
    pub fn copy(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let sealed = if self.head.start > 0 { self.head.end - SEAL } else { self.head.end };
        let bytes = self.bytes(range.start, range.end - range.start)?;
        let mut bytes = bytes.ok_or_else(|| Error::damaged(&self.path, "it has lost its end"))?.to_vec();
        if range.end > sealed {
            for (offset, byte) in (sealed..range.end).zip(codec::frame(&seal_of(&self.head)).0.iter()) {
                offset.checked_sub(range.start).into_iter().for_each(|index| bytes[index as usize] = *byte);
            }
        }
        Ok(bytes)
    }

    /// Reads on to the last committed entry, and returns the place after it.
    pub fn read_through(&mut self) -> Result<Head> {
        while self.next()?.is_some() {}
        Ok(self.head)
    }

    /// The next committed entry.
    ///
    /// A whole entry with a bad seal at the very end counts. The seal is only written once the
    /// entry and its packs are durable, and the commit may have been acknowledged.
    pub fn next(&mut self) -> Result<Option<Record<Entry>>> {
        if self.bad_seal {
            return Ok(None);
        }
        if self.ahead.0 + self.ahead.1.len() as u64 <= self.head.end {
            let bytes = self.bytes(self.head.end, READ_AHEAD_BYTES.min(self.len - self.head.end))?;
            self.ahead = (self.head.end, bytes.unwrap_or_default());
        }
        let Some((entry, head)) = self.entry()? else {
            self.check_tail(self.head.end, "entry")?;
            if self.head.sequence < self.header.image_end {
                return Err(Error::damaged(&self.path, "it ends inside its opening image"));
            }
            return Ok(None);
        };
        if self.frame::<Seal>(head.end - SEAL)?.is_none_or(|(seal, _)| seal != seal_of(&head)) {
            self.check_tail(head.end, "seal of entry")?;
            self.bad_seal = true;
        }
        self.head = head;
        Ok(Some(entry))
    }

    /// Fails if the entries read so far stop short of one that is known to have been committed.
    pub fn check_reaches(&self, committed: u64) -> Result<()> {
        if self.head.sequence >= committed {
            return Ok(());
        }
        let detail = format!("it ends at entry {}, but entry {committed} was committed", self.head.sequence);
        Err(Error::damaged(&self.path, detail))
    }

    /// The entry after the head, if it is whole and has room for a seal behind it.
    fn entry(&self) -> Result<Option<(Record<Entry>, Head)>> {
        let Some((header, chain)) = self.frame::<EntryHeader>(self.head.end)? else { return Ok(None) };
        let start = self.head.end + ENTRY_HEADER;
        let follows = Some(header.sequence) == self.head.sequence.checked_add(1) && header.previous == self.head.chain;
        if !follows || header.len.saturating_add(SEAL) > self.len - start {
            return Ok(None);
        }
        let body = self.bytes(start, header.len)?.filter(|body| checksum(body) == header.checksum);
        Ok(body.and_then(Record::<Entry>::new).map(|entry| {
            let head = advance(&self.head, chain, header.len, codec::owned(&entry.summary));
            (entry, head)
        }))
    }

    /// Fails if any seal of this file starts at or after `from`.
    fn check_tail(&self, from: u64, what: &str) -> Result<()> {
        for seal in self.seals_from(from) {
            if seal?.generation == self.header.generation {
                let (number, offset) = (self.head.sequence.saturating_add(1), self.head.end);
                return Err(Error::damaged(
                    &self.path,
                    format!("the {what} {number}, at byte {offset}, fails its checksum"),
                ));
            }
        }
        Ok(())
    }

    /// Searches the bytes from `from` on for whole seals.
    pub(super) fn seals_from(&self, from: u64) -> impl Iterator<Item = Result<Seal>> {
        (from..self.len).step_by(SEARCH_WINDOW_BYTES as usize).flat_map(move |start| {
            let len = (SEARCH_WINDOW_BYTES + SEAL_MAGIC.len() as u64 - 1).min(self.len - start);
            match self.bytes(start, len) {
                Ok(window) => memchr::memmem::find_iter(window.as_deref().unwrap_or_default(), &SEAL_MAGIC)
                    .filter_map(|found| self.seal_at(start + found as u64).transpose())
                    .collect(),
                Err(error) => vec![Err(error)],
            }
        })
    }

    fn seal_at(&self, offset: u64) -> Result<Option<Seal>> {
        Ok(self.frame::<Seal>(offset)?.map(|(seal, _)| seal).filter(|seal| seal.offset == offset))
    }

    pub(super) fn frame<T: Stored>(&self, offset: u64) -> Result<Option<(T, u64)>> {
        Ok(self.bytes(offset, frame_len::<T>() as u64)?.and_then(|bytes| unframe(&bytes)))
    }

    /// `None` past the end, which a recovering writer may have moved.
    pub(super) fn bytes(&self, offset: u64, len: u64) -> Result<Option<AlignedVec>> {
        if offset.saturating_add(len) > self.len {
            return Ok(None);
        }
        let (start, ahead) = &self.ahead;
        if let Some(held) = offset.checked_sub(*start).and_then(|at| ahead.get(at as usize..(at + len) as usize)) {
            return Ok(Some(codec::aligned(held)));
        }
        let mut bytes = codec::zeroed(len as usize);
        match self.file.read_at(&mut bytes, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            other => other.doing("read", &self.path).map(|()| Some(bytes)),
        }
    }
}

/// The summary in the last seal. Only a torn tail makes this read more than the file's end.
pub(crate) fn summary(dir: &RunDir, run: u64) -> Result<Summary> {
    let mut reader = Reader::open(dir, run)?;
    if let Some(seal) = reader.seal_at(reader.len.saturating_sub(SEAL))? {
        return Ok(seal.summary);
    }
    reader.read_through().map(|head| head.summary)
}

/// Whether the folder has a journal, of any run, that something was written to.
pub(crate) fn has_entries(dir: &RunDir) -> bool {
    match Reader::open_unchecked(dir) {
        Ok((reader, header)) => {
            reader.len > FILE_HEADER && (header.is_some() || reader.seals_from(0).any(|seal| seal.is_ok()))
        }
        Err(error) => matches!(error, Error::NewerFormat { .. }),
    }
}

/// The journal's header, if that is whole.
pub(crate) fn header(dir: &RunDir) -> Option<JournalHeader> {
    Reader::open_any(dir).ok().map(|reader| reader.header)
}
