//! The journal: every change to the trees, in commit order.
//!
//! ```text
//! JournalHeader (EntryHeader Entry Seal)*
//! ```
//!
//! An entry is synced before its seal is written. So a bad entry with no seal after it was never
//! acknowledged, and a bad entry with a seal after it has been damaged.

#[cfg(test)]
mod fuzz;
pub(super) mod last_entry;
mod read;
mod salvage;
mod write;

pub(crate) use read::{Reader, has_entries, header, summary};
pub(crate) use salvage::Remains;
pub(crate) use write::{Appender, entry_after, write_generation};

use crate::format::codec::frame_len;
use crate::format::records::{EntryHeader, Head, JournalHeader, Seal, Summary};

const MAGIC: [u8; 8] = *b"lastgood";
const SEAL_MAGIC: [u8; 8] = *b"\xf0sealed\x0f";
const FILE_HEADER: u64 = frame_len::<JournalHeader>() as u64;
const ENTRY_HEADER: u64 = frame_len::<EntryHeader>() as u64;
const SEAL: u64 = frame_len::<Seal>() as u64;

/// The place before a file's first entry.
fn origin(header: &JournalHeader) -> Head {
    Head {
        generation: header.generation,
        sequence: header.start,
        chain: header.generation,
        start: 0,
        end: FILE_HEADER,
        summary: Summary::default(),
    }
}

/// The place after the entry that follows `head`.
fn advance(head: &Head, chain: u64, len: u64, summary: Summary) -> Head {
    Head {
        generation: head.generation,
        sequence: head.sequence + 1,
        chain,
        start: head.end,
        end: head.end + ENTRY_HEADER + len + SEAL,
        summary,
    }
}

/// The seal that ends at `head`.
fn seal_of(head: &Head) -> Seal {
    Seal {
        magic: SEAL_MAGIC,
        generation: head.generation,
        offset: head.end - SEAL,
        chain: head.chain,
        summary: head.summary,
    }
}
