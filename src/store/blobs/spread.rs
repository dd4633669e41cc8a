//! Spreads the reading of many chunks over threads: a few for a disk, and many, with large requests, for a bucket.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use super::BlobStore;
use super::pack_reader::PackReader;
use crate::format::records::ChunkRef;
use crate::{Result, threads};

/// Each holds one request's bytes.
const REQUESTS_AT_ONCE: usize = 16;
const REQUEST_BYTES: u64 = 8 << 20;
/// Fetching this much that is not needed costs less than another request.
const GAP_BYTES: u64 = 64 << 10;

fn end(chunk: &ChunkRef) -> u64 {
    chunk.offset.saturating_add(chunk.stored.into())
}

impl BlobStore {
    /// Calls `read` for each chunk, in any order. Each thread has a state of its own, and those are returned.
    pub(super) fn each_chunk<T: Send, S: Default + Send>(
        &self,
        mut items: Vec<(&ChunkRef, T)>,
        read: impl Fn(&mut PackReader<'_>, &mut S, &ChunkRef, T) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let (dir, bytes) = (self.db.dir(), items.iter().map(|(chunk, _)| u64::from(chunk.len)).sum());
        let packs = || HashSet::<u64>::from_iter(items.iter().filter(|(it, _)| !it.is_row()).map(|(it, _)| it.pack));
        let Some(remote) = dir.remote.as_ref().filter(|_| packs().into_iter().any(|id| dir.is_remote(id))) else {
            return threads::spread(threads::for_bytes(bytes), items.into_iter(), |items| {
                let (mut reader, mut state) = (PackReader::new(dir), S::default());
                for (chunk, item) in items {
                    read(&mut reader, &mut state, chunk, item)?;
                }
                Ok(state)
            });
        };
        items.sort_by_key(|(chunk, _)| (chunk.pack, chunk.offset));
        let mut requests = Vec::<Vec<(&ChunkRef, T)>>::new();
        for (chunk, item) in items {
            let joins = |request: &&mut Vec<(&ChunkRef, T)>| {
                let (first, last) = (request[0].0, request[request.len() - 1].0);
                let is_near = last.pack == chunk.pack && chunk.offset <= end(last).saturating_add(GAP_BYTES);
                is_near && !chunk.is_row() && end(chunk) - first.offset <= REQUEST_BYTES
            };
            match requests.last_mut().filter(joins) {
                Some(request) => request.push((chunk, item)),
                None => requests.push(vec![(chunk, item)]),
            }
        }
        let left = std::sync::atomic::AtomicU64::new(bytes);
        remote.requested.fetch_add(bytes, Relaxed);
        let outcome = threads::spread(requests.len().min(REQUESTS_AT_ONCE), requests.into_iter(), |requests| {
            let (mut reader, mut state) = (PackReader::new(dir), S::default());
            for request in requests {
                let last = end(request[request.len() - 1].0);
                for (chunk, item) in request {
                    reader.ahead = last.saturating_sub(chunk.offset).min(REQUEST_BYTES);
                    read(&mut reader, &mut state, chunk, item)?;
                    left.fetch_sub(chunk.len.into(), Relaxed);
                    remote.received.fetch_add(chunk.len.into(), Relaxed);
                }
            }
            Ok(state)
        });
        remote.requested.fetch_sub(left.into_inner(), Relaxed);
        outcome
    }
}
