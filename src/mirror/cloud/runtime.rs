//! Runs requests on threads of their own, so that a caller can be interrupted, and may be on another async runtime.

use std::future::Future;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, bounded};
use tokio::runtime::{Builder, Runtime};

use super::failure::Failure;
use crate::store::PerProcess;
use crate::wait::{POLL, check_interrupt};
use crate::{Result, threads};

/// A request's sign that it is getting on.
#[derive(Clone, Default)]
pub(super) struct Pulse(Arc<AtomicBool>);

impl Pulse {
    pub fn beat(&self) {
        self.0.store(true, Relaxed);
    }
}

fn runtime() -> std::result::Result<&'static Runtime, Failure> {
    static RUNTIME: PerProcess<OnceLock<std::io::Result<Runtime>>> = PerProcess([const { OnceLock::new() }; _]);
    let start = || {
        Builder::new_multi_thread().worker_threads(threads::cores()).thread_name("lastgood-net").enable_all().build()
    };
    RUNTIME.get().get_or_init(start).as_ref().map_err(|cause| Failure::Other(cause.to_string()))
}

/// Waits for a request, until it has been silent for too long. The outer error is an interrupt.
pub(super) fn run<T, F>(silence: Duration, work: impl FnOnce(Pulse) -> F) -> Result<std::result::Result<T, Failure>>
where
    T: Send + 'static,
    F: Future<Output = object_store::Result<T>> + Send + 'static,
{
    let (pulse, (sender, receiver)) = (Pulse::default(), bounded(1));
    let request = work(pulse.clone());
    let task = match runtime() {
        Ok(runtime) => runtime.spawn(async move { _ = sender.send(request.await) }),
        Err(failure) => return Ok(Err(failure)),
    };
    // Counted in polls, so that the time for which the process was stopped is not held against the server.
    let mut silent = Duration::ZERO;
    let outcome = loop {
        match receiver.recv_timeout(POLL) {
            Ok(outcome) => break Ok(outcome.map_err(Failure::Store)),
            Err(RecvTimeoutError::Disconnected) => break Ok(Err(Failure::Other("the client has panicked".into()))),
            Err(RecvTimeoutError::Timeout) if pulse.0.swap(false, Relaxed) => silent = Duration::ZERO,
            Err(RecvTimeoutError::Timeout) if silent >= silence => break Ok(Err(Failure::Silent(silence))),
            Err(RecvTimeoutError::Timeout) => silent += POLL,
        }
        if let Err(interrupt) = check_interrupt() {
            break Err(interrupt);
        }
    };
    task.abort();
    outcome
}
