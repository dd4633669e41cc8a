//! The journal's readers on mutated files, also with checksums that were made to match.

use std::fs;

use super::{ENTRY_HEADER, FILE_HEADER, Reader, Remains, write_generation};
use crate::format::codec::{Record, checksum};
use crate::format::records::{Change, Entry, Summary};
use crate::store::fs::dir::RunDir;

fn entry(number: u8) -> Record<Entry> {
    let changes = vec![Change { tree: number, key: vec![number; 3], value: Some(vec![number; 30]) }];
    Record::of(&Entry { changes, digests: vec![(number, 1)], summary: Summary::default() })
}

/// Makes the frame at `start` pass its checksum, whatever it says.
fn forge(bytes: &mut [u8], start: u64, len: u64) {
    if let Some((body, sum)) =
        bytes.get_mut(start as usize..(start + len) as usize).and_then(|frame| frame.split_last_chunk_mut())
    {
        *sum = checksum(body).to_le_bytes();
    }
}

#[test]
fn no_journal_gives_an_entry_that_was_not_written() {
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let dir = RunDir::new(folder.path()).unwrap();
    write_generation(&dir, 7, 0, |emit| (0..3).try_for_each(|number| emit(entry(number)))).unwrap();
    let path = dir.path(RunDir::JOURNAL);
    let (whole, written) = (fs::read(&path).unwrap(), [0, 1, 2].map(entry));
    crate::fuzz::mutate(&[&whole], |input| {
        let mut bytes = input.to_vec();
        forge(&mut bytes, 0, FILE_HEADER);
        forge(&mut bytes, FILE_HEADER, ENTRY_HEADER);
        fs::write(&path, bytes).unwrap();
        if let Ok(mut reader) = Reader::open(&dir, 7) {
            let entries = std::iter::from_fn(|| reader.next().ok().flatten());
            entries.enumerate().for_each(|(index, entry)| assert_eq!(entry.bytes(), written[index].bytes()));
        }
        let remains = match Remains::read(&dir) {
            // A forged header can name any format.
            Err(crate::Error::NewerFormat { .. }) => return,
            other => other.unwrap().unwrap(),
        };
        for found in remains.entries() {
            let (_, found) = found.unwrap();
            assert!(written.iter().any(|entry| entry.bytes() == found.bytes()));
        }
    });
}

/// Numbering the entry after one with the highest number used to overflow.
#[test]
fn the_highest_entry_number_is_salvaged() {
    let folder = tempfile::tempdir().unwrap();
    let dir = RunDir::new(folder.path()).unwrap();
    write_generation(&dir, 7, u64::MAX - 1, |emit| emit(entry(0))).unwrap();
    assert_eq!(Remains::read(&dir).unwrap().unwrap().last_sealed, u64::MAX);
}
