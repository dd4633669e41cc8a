//! `lastgood._native`: the bindings that the Python package calls. `_native.pyi` gives their signatures.
//!
//! The module is private. The Python package checks arguments and converts tensors before it calls in.

mod arguments;
mod bookkeeping;
mod call;
mod checkpoint;
mod counters;
mod dataset_import;
mod dataset_reader;
mod debugger;
mod exchange;
mod media;
mod memory;
mod ranks;
mod run;
mod session;
mod value;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

/// Runs the `lastgood` command, and returns its exit status.
#[pyfunction]
fn main(py: Python<'_>, relaunch: Vec<OsString>, args: Vec<OsString>) -> u8 {
    py.detach(|| lastgood_cli::main(Some(relaunch), args))
}

/// The usual spelling of a run's URL, or `None` for a local path.
#[pyfunction]
fn url(path: PathBuf) -> PyResult<Option<OsString>> {
    Ok(lastgood::mirror::url(path).map_err(call::raise)?.map(PathBuf::into_os_string))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("DTYPES", Vec::from_iter(lastgood::DType::ALL.iter().map(|dtype| dtype.name())))?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(url, module)?)?;
    module.add_function(wrap_pyfunction!(media::runs, module)?)?;
    module.add_class::<media::Media>()?;
    module.add_class::<run::Run>()?;
    module.add_class::<run::Pending>()?;
    module.add_class::<dataset_import::Datasets>()?;
    module.add_class::<dataset_reader::Dataset>()?;
    module.add_class::<dataset_reader::Pages>()?;
    module.add_class::<dataset_reader::Cursor>()?;
    module.add_class::<bookkeeping::Books>()?;
    module.add_class::<bookkeeping::Spikes>()?;
    module.add_class::<debugger::Debugger>()?;
    module.add_class::<exchange::Exchange>()?;
    module.add_class::<checkpoint::Checkpoint>()?;
    module.add_class::<checkpoint::Tensor>()?;
    module.add_class::<session::Sessions>()?;
    module.add_class::<session::Session>()?;
    module.add_class::<session::Space>()?;
    module.add_class::<counters::Counters>()
}
