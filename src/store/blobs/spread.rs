//! Spreads the reading of many chunks over threads: a few for a disk, and many, with large requests, for a bucket.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::BlobStore;
use super::pack_reader::PackReader;
use crate::format::records::ChunkRef;
use crate::{Result, threads};

/// Each holds one request's bytes.
const REQUESTS_AT_ONCE: usize = 16;
const REQUEST_BYTES: u64 = 8 << 20;
/// A large read has this many threads even on fewer cores, so that some wait for the disk while others hash.
const DISK_READERS: usize = 4;
const LARGE_BYTES: u64 = 64 << 20;
/// On a disk, each thread reads this much in order, so that the system can read ahead for it.
const STRETCH_BYTES: u64 = 4 << 20;
/// Fetching this much that is not needed costs less than another request.
const GAP_BYTES: u64 = 64 << 10;

fn end(chunk: &ChunkRef) -> u64 {
    chunk.offset.saturating_add(chunk.stored.into())
}

/// Sorts the chunks into stretches of one pack, each of at most `most` bytes unless it is a single chunk.
fn stretches<T>(mut items: Vec<(&ChunkRef, T)>, most: u64) -> Vec<Vec<(&ChunkRef, T)>> {
    items.sort_by_key(|(chunk, _)| (chunk.pack, chunk.offset));
    let mut stretches = Vec::<Vec<(&ChunkRef, T)>>::new();
    for (chunk, item) in items {
        let joins = |stretch: &&mut Vec<(&ChunkRef, T)>| {
            let (first, last) = (stretch[0].0, stretch[stretch.len() - 1].0);
            let is_near = last.pack == chunk.pack && chunk.offset <= end(last).saturating_add(GAP_BYTES);
            is_near && !chunk.is_row() && end(chunk) - first.offset <= most
        };
        match stretches.last_mut().filter(joins) {
            Some(stretch) => stretch.push((chunk, item)),
            None => stretches.push(vec![(chunk, item)]),
        }
    }
    stretches
}

impl BlobStore {
    /// Calls `read` for each chunk, in any order. Each thread has a state of its own, and those are returned.
    pub(super) fn each_chunk<T: Send, S: Default + Send>(
        &self,
        items: Vec<(&ChunkRef, T)>,
        read: impl Fn(&mut PackReader<'_>, &mut S, &ChunkRef, T) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let (dir, bytes) = (self.db.dir(), items.iter().map(|(chunk, _)| u64::from(chunk.len)).sum());
        let packs = || HashSet::<u64>::from_iter(items.iter().filter(|(it, _)| !it.is_row()).map(|(it, _)| it.pack));
        let remote = dir.remote.as_ref().filter(|_| packs().into_iter().any(|id| dir.is_remote(id)));
        let (threads, most) = match remote {
            Some(_) => (REQUESTS_AT_ONCE, REQUEST_BYTES),
            None if bytes >= LARGE_BYTES => (threads::cores().max(DISK_READERS), STRETCH_BYTES),
            None => (threads::for_bytes(bytes), STRETCH_BYTES),
        };
        let (stretches, left) = (stretches(items, most), AtomicU64::new(bytes));
        remote.inspect(|remote| _ = remote.requested.fetch_add(bytes, Relaxed));
        let outcome = threads::spread(stretches.len().min(threads), stretches.into_iter(), |stretches| {
            let (mut reader, mut state) = (PackReader::new(dir), S::default());
            for stretch in stretches {
                let last = end(stretch[stretch.len() - 1].0);
                for (chunk, item) in stretch {
                    reader.ahead = last.saturating_sub(chunk.offset).min(most);
                    read(&mut reader, &mut state, chunk, item)?;
                    if let Some(remote) = remote {
                        left.fetch_sub(chunk.len.into(), Relaxed);
                        remote.received.fetch_add(chunk.len.into(), Relaxed);
                    }
                }
            }
            Ok(state)
        });
        remote.inspect(|remote| _ = remote.requested.fetch_sub(left.into_inner(), Relaxed));
        outcome
    }
}
