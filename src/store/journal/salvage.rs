//! Finds every whole entry of a damaged journal, whatever lies between them.

use std::collections::BTreeMap;

use super::read::Reader;
use super::{ENTRY_HEADER, FILE_HEADER, SEAL};
use crate::Result;
use crate::format::codec::{Record, checksum};
use crate::format::records::{Entry, EntryHeader, JournalHeader, Summary};
use crate::store::fs::dir::RunDir;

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
    /// What each whole seal says of the run, by its entry's number.
    pub summaries: BTreeMap<u64, Summary>,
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
        let mut seals = seals.iter().filter(|seal| Some(seal.generation) == generation).peekable();
        let mut summaries = BTreeMap::new();
        let (mut headers, mut next, mut last_sealed) =
            (Vec::new(), Some(FILE_HEADER), header.as_ref().map_or(0, |header| header.start));
        while let Some(offset) = next {
            let found = reader.frame::<EntryHeader>(offset)?.map(|(header, _)| header);
            while seals.next_if(|seal| seal.offset + SEAL <= offset).is_some() {}
            let number = found.as_ref().map_or(u64::saturating_add(last_sealed, 1), |header| header.sequence);
            let seal_end = seals.peek().map(|seal| seal.offset + SEAL);
            // A header says where the next one is. Without it, the next seal does.
            next = match &found {
                Some(header) => header.len.checked_add(offset + ENTRY_HEADER + SEAL),
                None => seal_end,
            };
            if let Some(seal) = seals.peek() {
                last_sealed = number;
                summaries.extend((next == seal_end).then_some((number, seal.summary)));
            }
            headers.extend(found.map(|header| (offset, header)));
        }
        Ok(Some(Remains { reader, header, generation, headers, last_sealed, summaries }))
    }

    /// The number of the file's first entry, if its header is whole.
    pub fn first(&self) -> Option<u64> {
        self.headers.first().filter(|(offset, _)| *offset == FILE_HEADER).map(|(_, header)| header.sequence)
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
