//! Tensors' memory, as the package hands it over: by address, or through a callback.
//!
//! Addresses serve NumPy and torch alike, for every dtype, and leave a tensor's storage resizable,
//! which viewing it as an array would not.

use lastgood::tensor::Source;
use lastgood::{DType, Error, TensorView};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::call::{invalid, raise};

/// `size` bytes at an address. The package holds their owner until the call that takes them returns.
#[derive(Clone, Copy, FromPyObject)]
pub struct Region(usize, usize);

impl Region {
    pub fn bytes<'a>(self) -> &'a [u8] {
        match self {
            Region(_, 0) => &[],
            // SAFETY: the package took the address and size from a live, contiguous tensor in host
            // memory, and keeps that tensor alive and unresized during the call.
            Region(address, size) => unsafe { std::slice::from_raw_parts(address as *const u8, size) },
        }
    }

    pub fn bytes_mut<'a>(self) -> &'a mut [u8] {
        match self {
            Region(_, 0) => &mut [],
            // SAFETY: as in `bytes`; the tensor is also writable, and `check_disjoint` or being the
            // call's only region keeps any other slice off it.
            Region(address, size) => unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size) },
        }
    }

    pub fn check_disjoint(regions: impl Iterator<Item = Region>) -> PyResult<()> {
        let mut spans: Vec<_> =
            regions.filter(|region| region.1 > 0).map(|Region(start, size)| (start, start + size)).collect();
        spans.sort_unstable();
        match spans.windows(2).all(|pair| pair[0].1 <= pair[1].0) {
            true => Ok(()),
            false => Err(invalid("cannot read two tensors into overlapping memory at once")),
        }
    }
}

/// A contiguous tensor in host memory: its dtype, shape and bytes.
#[derive(FromPyObject)]
pub struct Dense(String, Vec<usize>, Region);

impl Dense {
    pub fn view<'a>(&self) -> PyResult<TensorView<'a>> {
        TensorView::from_bytes(dtype(&self.0)?, &self.1, self.2.bytes()).map_err(raise)
    }
}

pub fn dtype(name: &str) -> PyResult<DType> {
    name.parse().map_err(raise)
}

/// A tensor that a Python callable copies out piece by piece.
pub struct Fetched<'a> {
    pub fetch: Py<PyAny>,
    pub size: u64,
    /// Where its exception waits, since it may run on any thread.
    pub raised: &'a Mutex<Option<PyErr>>,
}

impl Source for Fetched<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> lastgood::Result<()> {
        let region = (out.as_mut_ptr() as usize, out.len());
        Python::attach(|py| self.fetch.call1(py, (offset, region)).map(drop)).map_err(|exception| {
            *self.raised.lock() = Some(exception);
            Error::Interrupted
        })
    }
}

/// The bytes of `items`, for `numpy.frombuffer`.
pub fn array<'py, T: bytemuck::Pod>(py: Python<'py>, items: &[T]) -> Bound<'py, PyByteArray> {
    PyByteArray::new(py, bytemuck::cast_slice(items))
}
