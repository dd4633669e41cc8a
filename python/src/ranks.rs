//! Implements the library's `Transport` between ranks with the Python package's gloo process group.

use std::time::Duration;

use lastgood::{Error, Result, Transport};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

/// The rank, the world size, the timeout in seconds, and an object with `gather` and `broadcast`.
#[derive(FromPyObject)]
pub struct Ranks(u32, u32, f64, Py<PyAny>);

impl Ranks {
    pub fn timeout(&self) -> Duration {
        Duration::try_from_secs_f64(self.2).unwrap_or(Duration::MAX)
    }

    fn call(&self, method: &str, message: &[u8], timeout: Duration) -> Result<Vec<Vec<u8>>> {
        let failure = |(rank, detail): (u32, String)| Error::lost_rank(rank, detail);
        let outcome = Python::try_attach(|py| {
            let answer = self.3.call_method1(py, method, (PyBytes::new(py, message), timeout.as_secs_f64()));
            let messages = answer.and_then(|answer| answer.extract::<Vec<PyBackedBytes>>(py));
            messages.map(|messages| messages.iter().map(|message| message.to_vec()).collect()).map_err(|exception| {
                // If a rank is unreachable, the exception's arguments are that rank and the cause.
                let named = exception.value(py).getattr("args").and_then(|args| args.extract());
                failure(named.unwrap_or_else(|_| (self.0, exception.to_string())))
            })
        });
        outcome.unwrap_or_else(|| Err(failure((self.0, "Python is shutting down".into()))))
    }
}

impl Transport for Ranks {
    fn rank(&self) -> u32 {
        self.0
    }

    fn world_size(&self) -> u32 {
        self.1
    }

    fn gather(&self, message: &[u8], timeout: Duration) -> Result<Vec<Vec<u8>>> {
        self.call("gather", message, timeout)
    }

    fn broadcast(&self, message: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        Ok(self.call("broadcast", message, timeout)?.concat())
    }
}
