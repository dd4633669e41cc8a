//! What a trainer hands to a commit.

use std::collections::HashSet;
use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::store::Source;
use crate::{DType, Error, Result, TensorView, Value};

/// A training state: tensors by name, borrowed from the caller, and plain values.
///
/// After a commit, sessions see its tensors as variables of the base space, in place of the last state's.
#[derive(Default)]
pub struct State<'a> {
    pub(crate) tensors: Vec<StateTensor<'a>>,
    pub(crate) values: Vec<(Value, Value)>,
    pub(crate) replicated: HashSet<String>,
    pub(crate) device_memory_bytes: u64,
}

pub(crate) struct StateTensor<'a> {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub source: Box<dyn Source + 'a>,
    /// Set for a shard.
    pub place: Option<Box<Place>>,
    /// Set for a replica of which `source` has only this rank's share, to the offset of that.
    pub share: Option<u64>,
}

/// Where a shard lies in its tensor, as in `Place::within(&[8, 16]).at(&[4, 0])`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub(crate) offsets: Vec<usize>,
    pub(crate) whole: Vec<usize>,
}

impl Place {
    /// The start of a tensor whose shape is `whole`.
    pub fn within(whole: &[usize]) -> Self {
        Place { offsets: vec![0; whole.len()], whole: whole.to_vec() }
    }

    /// Moves the shard's first element to `offsets`.
    #[must_use]
    pub fn at(self, offsets: &[usize]) -> Self {
        Place { offsets: offsets.to_vec(), ..self }
    }
}

impl StateTensor<'_> {
    /// Its bytes, and the size of its elements.
    pub fn with_width(&self) -> (&dyn Source, usize) {
        (&*self.source, self.dtype.size())
    }

    pub fn keep_share(&mut self, range: Range<u64>) {
        let whole = std::mem::replace(&mut self.source, Box::new(&[][..]));
        (self.share, self.source) = (Some(range.start), Box::new(Share { whole, range }));
    }
}

struct Share<W> {
    whole: W,
    range: Range<u64>,
}

impl<W: Deref<Target: Source> + Sync> Source for Share<W> {
    fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.whole.read(self.range.start + offset, out)
    }

    fn kept(&self) -> Option<Arc<dyn Source + Send>> {
        Some(Arc::new(Share { whole: self.whole.kept()?, range: self.range.clone() }))
    }
}

impl<'a> State<'a> {
    /// An empty state.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor in memory.
    #[must_use]
    pub fn put(self, name: impl Into<String>, tensor: TensorView<'a>) -> Self {
        self.put_source(name, tensor.dtype(), tensor.shape(), tensor.bytes())
    }

    /// Adds a tensor whose bytes are fetched piece by piece during the commit's call.
    #[must_use]
    pub fn put_source(
        mut self,
        name: impl Into<String>,
        dtype: DType,
        shape: &[usize],
        source: impl Source + 'a,
    ) -> Self {
        let (name, shape) = (name.into(), shape.to_vec());
        self.tensors.push(StateTensor { name, dtype, shape, source: Box::new(source), place: None, share: None });
        self
    }

    /// Adds a tensor in memory that is one box of the tensor `name`.
    ///
    /// The shards of all ranks must cover that tensor. A checkpoint gives it whole, on any number
    /// of ranks, and [`Tensor::part`](crate::Tensor::part) reads any box of it.
    #[must_use]
    pub fn put_shard(self, name: impl Into<String>, tensor: TensorView<'a>, place: Place) -> Self {
        self.put_shard_source(name, tensor.dtype(), tensor.shape(), tensor.bytes(), place)
    }

    /// As [`State::put_shard`], for bytes that are fetched as by [`State::put_source`].
    #[must_use]
    pub fn put_shard_source(
        mut self,
        name: impl Into<String>,
        dtype: DType,
        shape: &[usize],
        source: impl Source + 'a,
        place: Place,
    ) -> Self {
        let (name, shape, place) = (name.into(), shape.to_vec(), Some(Box::new(place)));
        self.tensors.push(StateTensor { name, dtype, shape, source: Box::new(source), place, share: None });
        self
    }

    /// Declares that every rank has the same tensor `name`, so that each copies, hashes and writes only a share of it.
    ///
    /// The ranks compare a sample of it first, and store it whole if that differs.
    /// [`Options::check_replicas`](crate::Options::check_replicas) compares all of it.
    #[must_use]
    pub fn replicated(mut self, name: impl Into<String>) -> Self {
        self.replicated.insert(name.into());
        self
    }

    /// Adds a plain value, such as a counter or a cursor's position.
    #[must_use]
    pub fn set(mut self, key: impl Into<Value>, value: impl Into<Value>) -> Self {
        self.values.push((key.into(), value.into()));
        self
    }

    setters! {
        /// Notes how much accelerator memory the process holds, which only the caller's framework knows.
        device_memory_bytes(bytes: u64) => device_memory_bytes = bytes;
    }

    pub(crate) fn check(&self) -> Result<()> {
        let mut names = HashSet::new();
        for StateTensor { name, dtype, shape, source, place, .. } in &self.tensors {
            dtype.check_size(shape, source.size()).map_err(|error| Error::Invalid(format!("{name}: {error}")))?;
            if !names.insert((name, place.as_ref().map(|place| &place.offsets))) {
                return Err(Error::Invalid(format!("the state has two tensors named {name}")));
            }
        }
        match self.replicated.iter().find(|name| !names.contains(&(*name, None))) {
            Some(name) => {
                Err(Error::Invalid(format!("{name} is declared as replicated, but is no whole tensor of the state")))
            }
            None => Ok(()),
        }
    }
}
