//! An immutable tensor that spaces and checkpoints share.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::Parts;
use super::tiles::{Tile, is_tiling, is_within};
use crate::format::records::{self, Blob, ChunkRef};
use crate::memory::{Charge, Counters};
use crate::store::{Source, Store};
use crate::tensor::Element;
use crate::{DType, Error, Result, TensorView, threads};

/// An immutable tensor, held in memory or in the run. Clones share its bytes.
///
/// A stored tensor is read, and verified, each time its contents are asked for.
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

struct Inner {
    dtype: DType,
    shape: Vec<usize>,
    data: Data,
}

enum Data {
    Memory {
        bytes: Box<[u8]>,
        _charge: Charge,
    },
    Stored {
        store: Arc<Store>,
        chunks: Arc<[ChunkRef]>,
        label: Box<str>,
    },
    Tiled(Vec<Tile>),
    /// A sharded tensor whose shards are looked up when a box of it is needed. `whole` is the box of all of it.
    InParts {
        parts: Arc<Parts>,
        index: usize,
        whole: OnceLock<Tensor>,
    },
}

impl Tensor {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        match &self.0.data {
            Data::Memory { bytes, .. } => bytes.len() as u64,
            _ => self.dtype().bytes_for(self.shape()).unwrap_or(0),
        }
    }

    /// The box of this `shape` whose first element is at `offsets`. None of its elements is read yet.
    pub fn part(&self, offsets: &[usize], shape: &[usize]) -> Result<Tensor> {
        if !is_within(offsets, shape, self.shape()) {
            return Err(Error::Invalid(format!("{self:?} has no part of shape {shape:?} at {offsets:?}")));
        }
        let tiles: Vec<Tile> = match &self.0.data {
            Data::Tiled(tiles) => tiles.iter().filter_map(|tile| tile.clip(offsets, shape)).collect(),
            Data::InParts { parts, index, .. } => parts.tiles(*index, offsets, shape)?,
            _ => Tile::whole(self.clone(), vec![0; shape.len()]).clip(offsets, shape).into_iter().collect(),
        };
        Ok(Self::tiled(self.dtype(), shape.to_vec(), tiles))
    }

    /// Its elements, in row-major order. `T` must be its element type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype() {
            return Err(Error::Invalid(format!("cannot read a {} tensor as {}", self.dtype(), T::DTYPE)));
        }
        let mut elements = bytemuck::zeroed_vec(self.size() as usize / size_of::<T>());
        Self::read_many([(self, bytemuck::cast_slice_mut(&mut elements))])?;
        Ok(elements)
    }

    /// Its bytes, whatever its element type.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size() as usize];
        Self::read_many([(self, bytes.as_mut_slice())])?;
        Ok(bytes)
    }

    /// Reads each tensor straight into a buffer of its size, on several threads.
    ///
    /// After a failure the buffers hold a mix of what they held, verified bytes and zeros.
    pub fn read_many<'a>(jobs: impl IntoIterator<Item = (&'a Tensor, &'a mut [u8])>) -> Result<()> {
        let mut jobs: Vec<_> = jobs.into_iter().collect();
        if let Some((tensor, out)) = jobs.iter().find(|(tensor, out)| tensor.size() != out.len() as u64) {
            return Err(Error::Invalid(format!("cannot read {} bytes into a buffer of {}", tensor.size(), out.len())));
        }
        let tiled: Vec<_> =
            jobs.extract_if(.., |(tensor, _)| matches!(tensor.0.data, Data::Tiled(_) | Data::InParts { .. })).collect();
        let threads = threads::for_bytes(tiled.iter().map(|(tensor, _)| tensor.size()).sum());
        threads::spread(threads, tiled.into_iter(), |tiled| {
            for (tensor, out) in tiled {
                tensor.read(0, out)?;
            }
            Ok(())
        })?;
        // Each pass reads the tensors of one run.
        while !jobs.is_empty() {
            let (mut run, mut stored, mut labels) = (None, Vec::new(), Vec::new());
            for (tensor, out) in std::mem::take(&mut jobs) {
                match &tensor.0.data {
                    Data::Memory { bytes, .. } => out.copy_from_slice(bytes),
                    Data::Stored { store, chunks, label } if Arc::ptr_eq(run.get_or_insert(store), store) => {
                        stored.push((&**chunks, out));
                        labels.push(label);
                    }
                    _ => jobs.push((tensor, out)),
                }
            }
            if let Some(store) = run {
                store.blobs.read(stored, |index| labels[index].to_string())?;
            }
        }
        Ok(())
    }

    /// Whether the two are one tensor, not merely equal ones.
    pub fn shares_with(&self, other: &Tensor) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn copy_of(view: &TensorView<'_>, counters: &Counters) -> Result<Self> {
        let data = Data::Memory { _charge: counters.charge(view.bytes().len() as u64)?, bytes: view.bytes().into() };
        Ok(Tensor(Arc::new(Inner { dtype: view.dtype(), shape: view.shape().to_vec(), data })))
    }

    /// The tensor whose bytes are `chunks`. `label` names it in errors.
    pub(crate) fn from_record(
        store: &Arc<Store>,
        record: &records::Tensor,
        chunks: Vec<ChunkRef>,
        label: String,
    ) -> Result<Self> {
        let (shape, size) =
            (Vec::from_iter(record.shape.iter().map(|&len| len as usize)), store.blobs.size_of(&chunks)?);
        let dtype = record.dtype.parse().ok().filter(|dtype: &DType| dtype.bytes_for(&shape) == Some(size));
        let dtype = dtype.ok_or_else(|| store.db.malformed(&format!("{label} has an impossible type or shape")))?;
        let data = Data::Stored { store: store.clone(), chunks: store.blobs.pin(chunks), label: label.into() };
        Ok(Tensor(Arc::new(Inner { dtype, shape, data })))
    }

    /// The tensor that whole tensors make up, if they cover it exactly.
    pub(crate) fn of_tiles(dtype: DType, shape: Vec<usize>, tiles: Vec<Tile>) -> Option<Self> {
        let boxes = tiles.iter().map(|tile| (&tile.to[..], &tile.shape[..])).collect();
        let fits = is_tiling(boxes, &shape) && tiles.iter().all(|tile| tile.tensor.dtype() == dtype);
        (fits && dtype.bytes_for(&shape).is_some()).then(|| Self::tiled(dtype, shape, tiles))
    }

    pub(super) fn of_parts(dtype: DType, shape: Vec<usize>, parts: Arc<Parts>, index: usize) -> Self {
        Tensor(Arc::new(Inner { dtype, shape, data: Data::InParts { parts, index, whole: OnceLock::new() } }))
    }

    fn tiled(dtype: DType, shape: Vec<usize>, tiles: Vec<Tile>) -> Self {
        match &tiles[..] {
            [only] if only.tensor.shape() == shape => only.tensor.clone(),
            _ => Tensor(Arc::new(Inner { dtype, shape, data: Data::Tiled(tiles) })),
        }
    }

    /// Its chunks and label, if it is held in a run.
    pub(crate) fn stored(&self) -> Option<(&[ChunkRef], &str)> {
        match &self.0.data {
            Data::Stored { chunks, label, .. } => Some((chunks, label)),
            _ => None,
        }
    }

    /// Its bytes, and the size of its elements.
    pub(crate) fn with_width(&self) -> (&dyn Source, usize) {
        (self, self.dtype().size())
    }

    /// The same for all its clones.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Reads stored tensors without keeping them, and fails on the first that is damaged.
    /// What this process has already written or verified is taken on trust. The caller holds the commit lock.
    pub(crate) fn check<'a>(store: &Store, tensors: impl Iterator<Item = &'a Tensor>) -> Result<()> {
        let stored: Vec<_> = tensors.filter_map(Tensor::stored).collect();
        let chunks = stored.iter().flat_map(|(chunks, _)| *chunks).copied().collect();
        let Some((chunk, error)) = store.blobs.check(chunks)?.pop() else { return Ok(()) };
        let owner = stored.iter().find(|(chunks, _)| chunks.contains(&chunk));
        Err(error.within(|| owner.map(|(_, label)| label.to_string()).unwrap_or_default()))
    }
}

pub(crate) fn tensor_record(dtype: DType, shape: &[usize], data: Blob) -> records::Tensor {
    records::Tensor { dtype: dtype.name().into(), shape: shape.iter().map(|&len| len as u64).collect(), data }
}

impl Source for Tensor {
    fn size(&self) -> u64 {
        Tensor::size(self)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if offset.saturating_add(out.len() as u64) > self.size() {
            return Err(Error::Invalid(format!("cannot read past the {} bytes of a tensor", self.size())));
        }
        match &self.0.data {
            Data::Memory { bytes, .. } => Source::read(&&bytes[..], offset, out),
            Data::Stored { store, chunks, label } => {
                store.blobs.read_range(chunks, offset, out).map_err(|error| error.within(|| label.to_string()))
            }
            Data::Tiled(tiles) => tiles.iter().try_for_each(|tile| tile.read(self.shape(), offset as usize, out)),
            Data::InParts { whole, .. } => match whole.get() {
                Some(whole) => whole.read(offset, out),
                None => {
                    let part = self.part(&vec![0; self.shape().len()], self.shape())?;
                    whole.get_or_init(|| part).read(offset, out)
                }
            },
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?})", self.dtype(), self.shape())
    }
}
