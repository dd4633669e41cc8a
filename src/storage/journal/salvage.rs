//! Finds every whole entry of a damaged journal, whatever lies between them.

use super::read::Reader;
use super::{ENTRY_HEADER, FILE_HEADER, SEAL};
use crate::Result;
use crate::storage::RunDir;
use crate::storage::codec::{Record, checksum};
use crate::storage::records::{Entry, EntryHeader, JournalHeader};

/// What is left of a journal file.
pub(crate) struct Remains {
    reader: Reader,
    /// `None` if the file's header is damaged.
    pub header: Option<JournalHeader>,
    /// From the header, or else from a seal.
    pub generation: Option<u64>,
    /// Where each entry header that passes its checksum lies, in order.
    headers: Vec<(u64, EntryHeader)>,
    /// The number of the last entry that is known to have been sealed.
    pub last_sealed: u64,
}

impl Remains {
    /// `None` if there is no file.
    pub fn read(dir: &RunDir) -> Result<Option<Self>> {
        let (reader, header) = match Reader::open_unchecked(dir) {
            Err(crate::Error::Damaged { .. }) => return Ok(None),
            other => other?,
        };
        let seals = reader.seals_from(0).collect::<Result<Vec<_>>>()?;
        let generation = header.as_ref().map(|header| header.generation).or(seals.last().map(|seal| seal.generation));
        let mut after_seals =
            seals.iter().filter(|seal| Some(seal.generation) == generation).map(|seal| seal.offset + SEAL).peekable();
        let (mut headers, mut next, mut last_sealed) = (Vec::new(), Some(FILE_HEADER), 0);
        while let Some(offset) = next {
            let found = reader.frame::<EntryHeader>(offset)?.map(|(header, _)| header);
            while after_seals.next_if(|&end| end <= offset).is_some() {}
            let number = found.as_ref().map_or(u64::saturating_add(last_sealed, 1), |header| header.sequence);
            if after_seals.peek().is_some() {
                last_sealed = number;
            }
            // A header says where the next one is. Without it, the next seal does.
            next = match &found {
                Some(header) => header.len.checked_add(offset + ENTRY_HEADER + SEAL),
                None => after_seals.peek().copied(),
            };
            headers.extend(found.map(|header| (offset, header)));
        }
        Ok(Some(Remains { reader, header, generation, headers, last_sealed }))
    }

    /// The whole entries, with their numbers.
    pub fn entries(&self) -> impl Iterator<Item = Result<(u64, Record<Entry>)>> {
        self.headers.iter().filter_map(|(offset, header)| {
            let body = self.reader.bytes(offset + ENTRY_HEADER, header.len).transpose()?;
            let whole = body.map(|body| (checksum(&body) == header.checksum).then_some(body).and_then(Record::new));
            whole.map(|entry| entry.map(|entry| (header.sequence, entry))).transpose()
        })
    }
}
