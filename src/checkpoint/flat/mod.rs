//! A [`Manifest`] to and from its stored form: a flat list of named tensors, and a skeleton for all the rest.
//!
//! Rank 0's tensors are listed under their own names, another rank's as `name@rank`, and a shard as
//! `name[0:4,8:16]`. The skeleton names them, so that spelling is never parsed. The list itself is stored as variables
//! of the base session, which is how sessions come to see it.

mod paths;

pub(crate) use paths::{TensorPath, tensor_paths};

use std::sync::Arc;

use indexmap::IndexMap;

use super::Tensor;
use super::manifest::{Holdings, Manifest, NewTensor, RankChanges, ShardedTensor};
use super::tensor::tensor_record;
use crate::Result;
use crate::format::codec;
use crate::format::records::{ChunkRef, RankState, Sharded, Skeleton};
use crate::memory::Counters;
use crate::store::{Batch, Store};

/// A manifest that is ready to be written.
pub(crate) struct Encoded<'a> {
    skeleton: Skeleton,
    holdings: Holdings,
    list: IndexMap<String, NewTensor<'a>>,
}

/// What [`Encoded::write`] has stored.
pub(crate) struct WrittenState {
    pub skeleton: Skeleton,
    pub holdings: Holdings,
    pub list: Vec<(String, Tensor)>,
    /// The chunks of the other tensors that were written with it.
    pub others: Vec<Vec<ChunkRef>>,
}

impl<'a> Encoded<'a> {
    pub fn new(Manifest { values, tensors, ranks, holdings, sharded }: Manifest<NewTensor<'a>>) -> Self {
        let (mut list, mut skeleton) = (IndexMap::from_iter(tensors), Skeleton { values, ..Skeleton::default() });
        let mut add = |mut name: String, tensor| {
            while list.contains_key(&name) {
                name.push('~');
            }
            list.insert(name.clone(), tensor);
            name
        };
        for (rank, RankChanges { values, own, absent }) in (1..).zip(ranks) {
            let own = own.into_iter().map(|(name, tensor)| (name.clone(), add(format!("{name}@{rank}"), tensor)));
            skeleton.ranks.push(RankState { values, own: own.collect(), absent });
        }
        for ShardedTensor { name, dtype, shape, shards } in sharded {
            let shards = shards.into_iter().map(|(shard, corner)| {
                let lens = if let NewTensor::Written(record) = &shard { &record.shape[..] } else { &[] };
                let ranges: Vec<_> = corner.iter().zip(lens).map(|(at, len)| format!("{at}:{}", at + len)).collect();
                (add(format!("{name}[{}]", ranges.join(",")), shard), corner)
            });
            skeleton.sharded.push(Sharded { shards: shards.collect(), name, dtype, shape });
        }
        Encoded { skeleton, holdings, list }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.list.keys().map(String::as_str)
    }

    /// Whether its tensors and its skeleton are all still to be written, and take at most `room` bytes.
    pub fn fits(&self, room: u64) -> bool {
        let left = self.list.values().try_fold(room, |left, tensor| match tensor {
            NewTensor::Unwritten(tensor) => left.checked_sub(tensor.source.size()),
            NewTensor::Written(_) => None,
        });
        left.is_some_and(|left| codec::encode(&self.skeleton).len() as u64 <= left)
    }

    /// Writes the tensors, and `others` into the same packs, or with `inline` as rows. They exist once `batch` is written.
    pub fn write(
        self,
        store: &Arc<Store>,
        counters: &Counters,
        (others, inline): (&[Tensor], bool),
        batch: &mut Batch,
    ) -> Result<WrittenState> {
        let own = self.list.values().filter_map(|tensor| match tensor {
            NewTensor::Unwritten(tensor) => Some(tensor.with_width()),
            NewTensor::Written(_) => None,
        });
        let sources = Vec::from_iter(own.chain(others.iter().map(Tensor::with_width)));
        let mut blobs = counters.write_blobs(store, &sources, inline, batch)?.into_iter();
        let list = self.list.into_iter().map(|(name, tensor)| {
            let record = match tensor {
                NewTensor::Unwritten(it) => tensor_record(it.dtype, &it.shape, blobs.next().unwrap_or_default()),
                NewTensor::Written(record) => *record,
            };
            Tensor::from_record(store, &record, batch.chunks_of(&record.data), format!("tensor {name}"))
                .map(|tensor| (name, tensor))
        });
        let list = list.collect::<Result<_>>()?;
        let others = blobs.map(|blob| batch.chunks_of(&blob)).collect();
        Ok(WrittenState { list, skeleton: self.skeleton, holdings: self.holdings, others })
    }
}

/// `None` if the skeleton names a tensor that the list lacks.
pub(crate) fn decode<'a>(
    skeleton: &Skeleton,
    list: impl Iterator<Item = (&'a str, &'a Tensor)>,
) -> Option<Manifest<Tensor>> {
    let mut list: IndexMap<&str, Option<&Tensor>> = list.map(|(name, tensor)| (name, Some(tensor))).collect();
    let mut take = |name: &String| list.get_mut(name.as_str())?.take().cloned();
    let ranks = skeleton.ranks.iter().map(|RankState { values, own, absent }| {
        let own = own.iter().map(|(name, listed)| Some((name.clone(), take(listed)?))).collect::<Option<_>>()?;
        Some(RankChanges { values: values.clone(), own, absent: absent.clone() })
    });
    let ranks = ranks.collect::<Option<_>>()?;
    let sharded = skeleton.sharded.iter().map(|Sharded { name, dtype, shape, shards }| {
        let shards =
            shards.iter().map(|(listed, corner)| Some((take(listed)?, corner.clone()))).collect::<Option<_>>()?;
        Some(ShardedTensor { name: name.clone(), dtype: dtype.clone(), shape: shape.clone(), shards })
    });
    let sharded = sharded.collect::<Option<_>>()?;
    let tensors = list.into_iter().filter_map(|(name, tensor)| Some((name.to_owned(), tensor?.clone()))).collect();
    Some(Manifest { values: skeleton.values.clone(), tensors, ranks, holdings: Vec::new(), sharded })
}
