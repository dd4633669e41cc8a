//! A tensor as the trainer hands it over.

use std::borrow::Cow;

use crate::debugger::TensorRecord;
use crate::store::Source;
use crate::tensor::Stats;
use crate::{DType, Result, TensorView};

/// A tensor for [`Run::record`](crate::Run::record).
pub struct Recording<'a> {
    pub(crate) record: TensorRecord,
    pub(crate) keep_values: bool,
    data: Data<'a>,
}

enum Data<'a> {
    View(TensorView<'a>),
    Remote(&'a dyn Source),
}

impl<'a> Recording<'a> {
    /// Computes the statistics and the hash of a tensor in memory.
    pub fn new(name: impl Into<String>, tensor: TensorView<'a>) -> Self {
        let (stats, hash) = tensor.summarise();
        Self::of(name.into(), tensor.dtype(), tensor.shape().to_vec(), stats, hash, Data::View(tensor))
    }

    /// For a tensor that was summarised on its own device. `source` is read only if values are needed.
    pub fn summarised(
        name: impl Into<String>,
        dtype: DType,
        shape: &[usize],
        stats: Stats,
        hash: u128,
        source: &'a dyn Source,
    ) -> Result<Self> {
        dtype.check_size(shape, source.size())?;
        Ok(Self::of(name.into(), dtype, shape.to_vec(), stats, hash, Data::Remote(source)))
    }

    fn of(name: String, dtype: DType, shape: Vec<usize>, stats: Stats, hash: u128, data: Data<'a>) -> Self {
        let (op, values, measured) = (String::new(), None, Vec::new());
        let record = TensorRecord {
            step: 0,
            rank: 0,
            name,
            slot: 0,
            op,
            dtype,
            shape,
            stats,
            hash,
            overflowed: false,
            values,
            measured,
        };
        Recording { record, keep_values: false, data }
    }

    setters! {
        /// Whether to keep its values too.
        values(keep: bool) => keep_values = keep;
        /// The node's type, such as `ReLU` or [`TensorRecord::PARAMETER`].
        op(op: impl Into<String>) => record.op = op.into();
        /// Which of the node's outputs it is; 0 by default.
        slot(slot: u32) => record.slot = slot;
        /// The rank that computed it; 0 by default.
        rank(rank: u32) => record.rank = rank;
        /// Flags its operator as having overflowed, for `operator_overflow`.
        overflowed(overflowed: bool) => record.overflowed = overflowed;
    }

    pub(crate) fn size(&self) -> u64 {
        match &self.data {
            Data::View(view) => view.bytes().len() as u64,
            Data::Remote(source) => source.size(),
        }
    }

    pub(crate) fn bytes(&self) -> Result<Cow<'a, [u8]>> {
        match &self.data {
            Data::View(view) => Ok(view.bytes().into()),
            Data::Remote(source) => {
                let mut bytes = vec![0; source.size() as usize];
                source.read(0, &mut bytes).map(|()| bytes.into())
            }
        }
    }
}
