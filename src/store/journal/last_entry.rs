//! `db/head`: the last acknowledged entry's number, noted outside the journal.
//!
//! A journal that has lost its end looks just like a shorter one. Readers cannot open the writer's
//! sled database to compare, so the writer notes each entry here. The note is written after the
//! seal is durable and is never synced: it can lag, but it is never ahead.

use std::path::PathBuf;

use super::read::Reader;
use crate::Result;
use crate::format::codec::{frame, frame_len, unframe};
use crate::format::records::Witness;
use crate::store::fs::dir::RunDir;
use crate::store::fs::seam::Open;
use crate::store::index::closed;

pub(crate) const NAME: &str = "head";

fn path(dir: &RunDir) -> PathBuf {
    dir.path(RunDir::DB).join(NAME)
}

pub(crate) fn write(dir: &RunDir, run: u64, sequence: u64) {
    let path = path(dir);
    if let Ok(file) = dir.fs.open(&path, Open::Write).or_else(|_| dir.fs.open(&path, Open::Create)) {
        let _ = file.write_at(&frame(&Witness { run, sequence }).0, 0);
    }
}

/// The noted number, or 0 where there is no whole note of this run.
pub(crate) fn read(dir: &RunDir, run: u64) -> u64 {
    let mut bytes = [0; frame_len::<Witness>()];
    let read = dir.fs.open(&path(dir), Open::Read).and_then(|file| file.read_at(&mut bytes, 0));
    match read.ok().and_then(|()| unframe::<Witness>(&bytes)) {
        Some((note, _)) if note.run == run => note.sequence,
        _ => 0,
    }
}

/// How many of the `committed` entries are beyond the end of a journal that has been read through.
///
/// In a run that was closed, any is damage. A run that was not may have been copied while it was being written, its
/// journal before its `db/`, and such a copy cannot be told from a journal that has lost its end.
pub(crate) fn missing_entries(dir: &RunDir, reader: &Reader, committed: u64) -> Result<u64> {
    let missing = committed.saturating_sub(reader.head.sequence);
    if missing > 0 && closed::is_noted(&dir.path(RunDir::DB)) {
        reader.check_reaches(committed)?;
    }
    Ok(missing)
}
