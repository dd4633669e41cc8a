//! Implements the library's `Transport` between ranks with the Python package's gloo channels.

use std::sync::Arc;
use std::time::Duration;

use lastgood::{Error, Options, Result, Transport};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

/// The rank, the world size, the timeout in seconds, two channels, and whether to check the replicas.
#[derive(FromPyObject)]
pub struct Ranks(u32, u32, f64, Py<PyAny>, Py<PyAny>, bool);

impl Ranks {
    pub fn added_to(self, options: Options) -> Options {
        let Ranks(rank, size, timeout, first, second, check_replicas) = self;
        let background = Some(Arc::new(Channel { rank, size, object: second, background: None }) as _);
        let timeout = Duration::try_from_secs_f64(timeout).unwrap_or(Duration::MAX);
        options
            .ranks(Arc::new(Channel { rank, size, object: first, background }), timeout)
            .check_replicas(check_replicas)
    }
}

struct Channel {
    rank: u32,
    size: u32,
    /// It has `gather`, `scatter` and `broadcast`. Each takes a list of messages and a timeout, and returns a list.
    object: Py<PyAny>,
    background: Option<Arc<dyn Transport>>,
}

impl Channel {
    fn call(&self, method: &str, messages: &[impl AsRef<[u8]>], timeout: Duration) -> Result<Vec<Vec<u8>>> {
        let failure = |(rank, detail): (u32, String)| Error::lost_rank(rank, detail);
        let outcome = Python::try_attach(|py| {
            let messages = Vec::from_iter(messages.iter().map(|message| PyBytes::new(py, message.as_ref())));
            let answer = self.object.call_method1(py, method, (messages, timeout.as_secs_f64()));
            let messages = answer.and_then(|answer| answer.extract::<Vec<PyBackedBytes>>(py));
            messages.map(|messages| messages.iter().map(|message| message.to_vec()).collect()).map_err(|exception| {
                // If a rank is unreachable, the exception's arguments are that rank and the cause.
                let named = exception.value(py).getattr("args").and_then(|args| args.extract());
                failure(named.unwrap_or_else(|_| (self.rank, exception.to_string())))
            })
        });
        outcome.unwrap_or_else(|| Err(failure((self.rank, "Python is shutting down".into()))))
    }
}

impl Transport for Channel {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn world_size(&self) -> u32 {
        self.size
    }

    fn gather(&self, message: &[u8], timeout: Duration) -> Result<Vec<Vec<u8>>> {
        self.call("gather", &[message], timeout)
    }

    fn broadcast(&self, message: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        Ok(self.call("broadcast", &[message], timeout)?.pop().unwrap_or_default())
    }

    fn scatter(&self, messages: Vec<Vec<u8>>, timeout: Duration) -> Result<Vec<u8>> {
        Ok(self.call("scatter", &messages, timeout)?.pop().unwrap_or_default())
    }

    fn background(&self) -> Option<Arc<dyn Transport>> {
        self.background.clone()
    }
}
