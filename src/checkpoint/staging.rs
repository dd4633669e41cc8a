//! The buffer that holds a copy of the state while an asynchronous commit writes it.

use std::sync::Arc;

use super::state::StateTensor;
use super::{Place, State};
use crate::memory::{Charge, Counters};
use crate::store::{CHUNK_BYTES, PageBuffer, Source, Store, WritePlan};
use crate::{DType, Result, threads};

/// Pieces this large let `memcpy` bypass the cache, and still spread over the threads.
const COPY_BYTES: usize = 16 * CHUNK_BYTES;

pub(crate) struct Staging {
    buffer: PageBuffer,
    /// The tensors, in the buffer's order.
    layout: Vec<Staged>,
    _charge: Charge,
}

struct Staged {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    place: Option<Box<Place>>,
    share: Option<u64>,
    /// Its length in the buffer, which is 0 if its bytes are kept where they are.
    len: usize,
    kept: Option<Arc<dyn Source + Send>>,
}

impl Staging {
    /// A buffer for `state`, if the memory limit has room for one and for the write that follows.
    ///
    /// The last one is reused where it fits: fresh memory costs several times as much to fill.
    pub fn for_state(recycled: Option<Staging>, state: &State<'_>, counters: &Counters, store: &Store) -> Option<Self> {
        let copied = state.tensors.iter().filter(|tensor| tensor.source.kept().is_none());
        let len = copied.map(|tensor| tensor.source.size() as usize).sum::<usize>().max(1);
        let staging = match recycled.filter(|old| (len..=2 * len).contains(&old.buffer.len())) {
            Some(old) => old,
            None => Staging {
                _charge: counters.charge(len as u64).ok()?,
                buffer: PageBuffer::new(len, store.db.root()).ok()?,
                layout: Vec::new(),
            },
        };
        Self::has_room_to_write(state, counters, store).then_some(staging)
    }

    pub fn has_room_to_write(state: &State<'_>, counters: &Counters, store: &Store) -> bool {
        // The sessions' tensors and the skeleton may have full chunks even if the state has none.
        let sizes = state.tensors.iter().map(|tensor| tensor.source.size()).chain([CHUNK_BYTES as u64]);
        let [_, least] = WritePlan::options(sizes, store.blobs.options().compress);
        counters.detached().charge(least.memory()).is_ok()
    }

    pub fn fill(&mut self, state: &State<'_>) -> Result<()> {
        self.layout.clear();
        let threads = threads::for_bytes(self.buffer.len() as u64);
        let (mut rest, mut pieces) = (&mut self.buffer[..], Vec::new());
        for StateTensor { name, dtype, shape, source, place, share } in &state.tensors {
            let (own, kept) = source.kept().map_or((source.size() as usize, None), |kept| (0, Some(kept)));
            let own = rest.split_off_mut(..own).unwrap_or_default();
            let (name, shape, place) = (name.clone(), shape.clone(), place.clone());
            self.layout.push(Staged { name, dtype: *dtype, shape, place, share: *share, len: own.len(), kept });
            pieces.extend(
                (0..).step_by(COPY_BYTES).zip(own.chunks_mut(COPY_BYTES)).map(|(offset, out)| (source, offset, out)),
            );
        }
        threads::spread(threads, pieces.into_iter(), |pieces| {
            for (source, offset, out) in pieces {
                source.read(offset, out)?;
            }
            Ok(())
        })
        .map(drop)
    }

    /// Lets go of the bytes that were kept in place of a copy.
    pub fn emptied(self) -> Self {
        Staging { layout: Vec::new(), ..self }
    }

    pub fn tensors(&self) -> Vec<StateTensor<'_>> {
        let mut rest = &self.buffer[..];
        let tensors = self.layout.iter().map(|Staged { name, dtype, shape, place, share, len, kept }| {
            let own;
            (own, rest) = rest.split_at(*len);
            let (name, shape, place) = (name.clone(), shape.clone(), place.clone());
            let source = kept.clone().map_or_else(|| Box::new(own) as Box<dyn Source>, |kept| Box::new(kept));
            StateTensor { name, dtype: *dtype, shape, source, place, share: *share }
        });
        tensors.collect()
    }
}
