//! A tensor in the caller's memory.

use super::{DType, Element};
use crate::Result;

/// A borrowed tensor, contiguous and in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorView<'a> {
    dtype: DType,
    shape: Vec<usize>,
    bytes: &'a [u8],
}

impl<'a> TensorView<'a> {
    /// Views `elements` in a shape, which must have room for just that many.
    pub fn new<T: Element>(shape: &[usize], elements: &'a [T]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements))
    }

    /// Views `elements` as one axis.
    pub fn vector<T: Element>(elements: &'a [T]) -> Self {
        TensorView { dtype: T::DTYPE, shape: vec![elements.len()], bytes: bytemuck::cast_slice(elements) }
    }

    /// Views raw bytes, which need not be aligned.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &'a [u8]) -> Result<Self> {
        dtype.check_size(shape, bytes.len() as u64)?;
        Ok(TensorView { dtype, shape: shape.to_vec(), bytes })
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its contents.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}
