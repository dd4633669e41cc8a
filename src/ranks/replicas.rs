//! Tensors that every rank has: each rank hashes, copies and writes only its share of them.
//!
//! A commit of shares is only right if the replicas are equal. So the ranks first compare a sample of each, or all its
//! bytes if asked to. A tensor that differs is stored for each rank, as if it had not been declared.

use std::collections::HashMap;

use rkyv::{Archive, Deserialize, Serialize};

use super::commit::{Order, Report, committing};
use super::group::Group;
use super::transport::encode;
use crate::checkpoint::StateTensor;
use crate::format::codec::checksum;
use crate::store::{CHUNK_BYTES, Source, Store};
use crate::warning::Warnings;
use crate::{Error, ErrorKind, Result, State, Warning};

const SAMPLE_BYTES: u64 = 1024;
/// A smaller share is not worth a pack of its own.
const LEAST_SHARE_BYTES: u64 = 4 << 20;

/// Checksums of one rank's replicas.
#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Samples {
    /// Of their names, types and shapes.
    list: u64,
    each: Vec<u64>,
}

impl Group {
    /// Cuts the tensors that the state declares as replicated down to this rank's share. Every failure is one of all.
    pub fn share_replicas(&self, store: &Store, step: u64, state: &mut State<'_>, warnings: &Warnings) -> Result<()> {
        let declared = std::mem::take(&mut state.replicated);
        let is_replica = |tensor: &&mut StateTensor<'_>| declared.contains(&tensor.name) && tensor.source.size() > 0;
        let replicas = Vec::from_iter(state.tensors.iter_mut().filter(is_replica));
        if replicas.is_empty() || self.size() == 1 {
            return Ok(());
        }
        let own = self.sample(store, &replicas).map(Report::Samples);
        let order = self.collective(committing(step)).agree(own, |reports| {
            let samples = Vec::from_iter(reports.iter().map(Report::samples));
            let (equal, first) = compare(&samples, replicas.len());
            match first.map(|(rank, index)| (rank, index.map(|index| replicas[index].name.clone()))) {
                Some((rank, tensor)) if self.checks_replicas => return Err(unequal(step, rank, tensor)),
                Some((rank, Some(tensor))) => {
                    self.warned_of_replicas.call_once(|| warnings.push(Warning::UnequalReplicas { step, rank, tensor }))
                }
                _ => {}
            }
            Ok(Order::Share(equal))
        })?;
        let Order::Share(equal) = order else { return Ok(()) };
        self.keep_share(replicas.into_iter().zip(equal).filter_map(|(it, equal)| equal.then_some(it)).collect());
        // Rank 0 lists them all.
        state.tensors.retain(|tensor| self.rank() == 0 || tensor.share.is_none() || tensor.source.size() > 0);
        Ok(())
    }

    fn sample(&self, store: &Store, replicas: &[&mut StateTensor<'_>]) -> Result<Samples> {
        let described = replicas.iter().map(|it| (it.name.clone(), it.dtype.name().to_owned(), it.source.size()));
        let each = if self.checks_replicas {
            let blobs = store.blobs.hash(&Vec::from_iter(replicas.iter().map(|tensor| tensor.with_width())))?;
            blobs.iter().map(|blob| checksum(blob.chunks.as_flattened())).collect()
        } else {
            replicas.iter().map(|tensor| sample(&*tensor.source)).collect::<Result<_>>()?
        };
        Ok(Samples { list: checksum(&encode(&Vec::from_iter(described))), each })
    }

    /// The replicas' bytes, end to end, are divided evenly. A chunk goes to the rank in whose part it starts.
    fn keep_share(&self, replicas: Vec<&mut StateTensor<'_>>) {
        let total: u64 = replicas.iter().map(|tensor| tensor.source.size()).sum();
        let share = total.div_ceil(self.size().into()).max(LEAST_SHARE_BYTES);
        let (from, mut before) = (share * u64::from(self.rank()), 0);
        for tensor in replicas {
            let size = tensor.source.size();
            let within = |at: u64| at.saturating_sub(before).next_multiple_of(CHUNK_BYTES as u64).min(size);
            tensor.keep_share(within(from)..within(from + share));
            before += size;
        }
    }
}

fn sample(source: &dyn Source) -> Result<u64> {
    let mut bytes = vec![0; source.size().min(SAMPLE_BYTES) as usize];
    let middle = (source.size() - bytes.len() as u64) / 2;
    source.read(middle - middle % SAMPLE_BYTES, &mut bytes).map(|()| checksum(&bytes))
}

/// Says of each of rank 0's replicas whether all ranks have it. Also returns the first rank that stands out, with the
/// place of the tensor unless the whole list differs.
fn compare(ranks: &[Option<&Samples>], count: usize) -> (Vec<bool>, Option<(u32, Option<usize>)>) {
    if let Some(rank) = outlier(ranks.iter().map(|samples| samples.map(|it| it.list))) {
        return (Vec::new(), Some((rank, None)));
    }
    let of_tensor =
        |index| outlier(ranks.iter().map(move |samples| samples.and_then(|it| it.each.get(index).copied())));
    let outliers = Vec::from_iter((0..count).map(of_tensor));
    let first = outliers.iter().enumerate().find_map(|(index, rank)| Some(((*rank)?, Some(index))));
    (outliers.iter().map(Option::is_none).collect(), first)
}

/// The first rank whose value is not the commonest. In a tie, the lowest rank's value counts as that.
fn outlier(mut values: impl Iterator<Item = Option<u64>> + Clone) -> Option<u32> {
    let first = values.clone().next()?;
    values.clone().find(|value| *value != first)?;
    let mut counts = HashMap::<_, u32>::new();
    values.clone().for_each(|value| *counts.entry(value).or_default() += 1);
    let usual = values.clone().min_by_key(|value| std::cmp::Reverse(counts[value]))?;
    values.position(|value| value != usual).map(|rank| rank as u32)
}

fn unequal(step: u64, rank: u32, tensor: Option<String>) -> Error {
    match tensor {
        Some(tensor) => Error::Rank {
            rank,
            kind: ErrorKind::Damage,
            detail: format!(
                "its replica of {tensor} differs from the other ranks', so step {step} was not committed. Resume from \
                 the last checkpoint, and if it happens again, suspect that rank's hardware"
            ),
        },
        None => Error::Rank {
            rank,
            kind: ErrorKind::Usage,
            detail: format!("its replicated tensors at step {step} have other names or sizes than the other ranks'"),
        },
    }
}
