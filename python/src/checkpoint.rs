//! Checkpoints and their tensors.

use lastgood::tensor::Source;
use pyo3::prelude::*;

use crate::call::blocking;
use crate::memory::Region;
use crate::value::{Pairs, to_pairs};

/// A checkpoint and the rank that asked for it. If that rank saved no state, the checkpoint holds another rank's.
#[pyclass(frozen, module = "lastgood._native")]
pub struct Checkpoint(pub lastgood::Checkpoint, pub u32);

#[pymethods]
impl Checkpoint {
    #[getter]
    fn step(&self) -> u64 {
        self.0.step()
    }

    #[getter]
    fn world_size(&self) -> u32 {
        self.0.info().world_size
    }

    #[getter]
    fn is_own(&self) -> bool {
        self.0.rank() == self.1
    }

    fn values<'py>(&self, py: Python<'py>) -> PyResult<Pairs<'py>> {
        to_pairs(py, self.0.values())
    }

    fn tensors(&self) -> Vec<(&str, Tensor)> {
        self.0.tensors().map(|(name, tensor)| (name, Tensor(tensor.clone()))).collect()
    }
}

#[pyclass(frozen, module = "lastgood._native")]
pub struct Tensor(pub lastgood::Tensor);

#[pymethods]
impl Tensor {
    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype().name()
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.0.shape().to_vec()
    }

    #[getter]
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn part(&self, py: Python<'_>, offsets: Vec<usize>, shape: Vec<usize>) -> PyResult<Tensor> {
        blocking(py, || self.0.part(&offsets, &shape)).map(Tensor)
    }

    fn read_range(&self, py: Python<'_>, offset: u64, out: Region) -> PyResult<()> {
        // SAFETY: `out` is this call's destination, and the call has no other region that could overlap it.
        let out = unsafe { out.bytes_mut() };
        blocking(py, || self.0.read(offset, out))
    }

    #[staticmethod]
    fn read_many(py: Python<'_>, jobs: Vec<(Py<Tensor>, Region)>) -> PyResult<()> {
        Region::check_disjoint(jobs.iter().map(|(_, region)| *region))?;
        // SAFETY: the regions are this call's destinations, each is used once, and none overlaps another.
        let jobs = jobs.iter().map(|(tensor, region)| (&tensor.get().0, unsafe { region.bytes_mut() }));
        blocking(py, || lastgood::Tensor::read_many(jobs))
    }
}
