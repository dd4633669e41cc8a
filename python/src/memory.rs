//! Access to the memory of tensors, which the Python package passes by address or through a callback.
//!
//! An address works for both NumPy and torch, and for every dtype. It also leaves a tensor's storage resizable,
//! whereas viewing the tensor as an array would not.

use lastgood::tensor::Source;
use lastgood::{DType, Error, TensorView};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::call::{invalid, raise};

/// An address and a size in bytes. The Python package keeps the memory's owner alive, and does not resize it,
/// until the call that takes the region returns.
#[derive(Clone, Copy)]
pub struct Region(usize, usize);

impl FromPyObject<'_, '_> for Region {
    type Error = PyErr;

    /// Rejects an address and size that cannot form a slice. A tensor whose storage has been freed has the address 0.
    fn extract(pair: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (address, size): (usize, usize) = pair.extract()?;
        match size == 0 || (address > 0 && address.checked_add(size).is_some_and(|end| end <= isize::MAX as usize)) {
            true => Ok(Region(address, size)),
            false => Err(invalid(format!("a tensor of {size} bytes has no memory; was its storage freed?"))),
        }
    }
}

impl Region {
    /// # Safety
    ///
    /// The slice must not outlive the call from Python that passed the region, unless the memory's owner is held.
    pub unsafe fn bytes<'a>(self) -> &'a [u8] {
        match self {
            Region(_, 0) => &[],
            // SAFETY: the package took the address and size from a live, contiguous tensor in host
            // memory, and keeps that tensor alive and unresized during the call.
            Region(address, size) => unsafe { std::slice::from_raw_parts(address as *const u8, size) },
        }
    }

    /// # Safety
    ///
    /// As for [`Region::bytes`]. The package must have given it as a destination, and no other slice may overlap it.
    pub unsafe fn bytes_mut<'a>(self) -> &'a mut [u8] {
        match self {
            Region(_, 0) => &mut [],
            // SAFETY: as in `bytes`; a destination is writable, and the caller lets no other slice overlap it.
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
    pub fn view(&self) -> PyResult<TensorView<'_>> {
        // SAFETY: a `Dense` is only ever an argument of a call, and the view borrows it.
        TensorView::from_bytes(dtype(&self.0)?, &self.1, unsafe { self.2.bytes() }).map_err(raise)
    }
}

pub fn dtype(name: &str) -> PyResult<DType> {
    name.parse().map_err(raise)
}

/// Bytes that never change, and an object that keeps them where they are for as long as it lives.
pub struct Kept(pub Region, #[expect(dead_code, reason = "it is only held")] pub Py<PyAny>);

impl Source for Kept {
    fn size(&self) -> u64 {
        self.0.1 as u64
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> lastgood::Result<()> {
        // SAFETY: `self` holds the memory's owner, and the slice does not outlive this call.
        unsafe { self.0.bytes() }.read(offset, out)
    }
}

/// A tensor that a Python callable copies out piece by piece.
pub struct Fetched<'a> {
    pub fetch: Py<PyAny>,
    pub size: u64,
    /// Holds any exception that `fetch` raises. A thread-local would not do, since `fetch` may run on any thread.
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

/// Copies `items` into a `bytearray`, for `numpy.frombuffer`.
pub fn array<'py, T: bytemuck::Pod>(py: Python<'py>, items: &[T]) -> Bound<'py, PyByteArray> {
    PyByteArray::new(py, bytemuck::cast_slice(items))
}
