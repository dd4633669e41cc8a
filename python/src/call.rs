//! Calls the library with the GIL released, lets Ctrl-C interrupt it, and turns its errors into exceptions.

use std::cell::RefCell;

use lastgood::{Error, ErrorKind};
use pyo3::prelude::*;

thread_local! {
    /// The exception that a signal handler or a callback raised while this thread was in the library.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs `work` without the GIL. If a signal handler raises, `work` stops waiting and the exception is passed on.
pub fn blocking<T: Send>(py: Python<'_>, work: impl FnOnce() -> lastgood::Result<T> + Send) -> PyResult<T> {
    let signalled = || Python::try_attach(|py| py.check_signals().map_err(hold).is_err()).unwrap_or(false);
    let outcome = py.detach(|| lastgood::interruptible(signalled, work));
    RAISED.take().map_or_else(|| outcome.map_err(raise), Err)
}

/// Runs `work`, which logs. That only appends to memory, and releasing the GIL can cost milliseconds.
///
/// So it keeps the GIL, unless it may have to wait for the ranks' transport, which needs that.
pub fn logging(
    py: Python<'_>,
    run: &lastgood::Run,
    work: impl FnOnce() -> lastgood::Result<()> + Send,
) -> PyResult<()> {
    if run.waits_for_rank_0() { blocking(py, work) } else { work().map_err(raise) }
}

/// Keeps an exception for the enclosing [`blocking`] to raise, and returns an error that stops the library.
pub fn hold(exception: PyErr) -> Error {
    RAISED.set(Some(exception));
    Error::Interrupted
}

/// The library's error, attached to its exception so that it can be recovered after passing through Python code.
#[pyclass(frozen)]
struct Cause(Error);

/// Converts a callback's exception into an error that stops the library. Other ranks receive the error's message.
pub fn stop_on(py: Python<'_>, exception: PyErr) -> Error {
    let cause = || Some(exception.value(py).getattr("_cause").ok()?.cast::<Cause>().ok()?.get().0.clone());
    cause().unwrap_or_else(|| {
        let error = Error::Invalid(exception.to_string());
        hold(exception);
        error
    })
}

pub fn raise(error: Error) -> PyErr {
    let class = match (&error, error.kind()) {
        (Error::Locked { .. }, _) => "LockedError",
        (Error::Limit { .. }, _) => "MemoryLimitError",
        (_, ErrorKind::NotFound) => "NotFoundError",
        (_, ErrorKind::Unavailable) => "UnavailableError",
        (_, ErrorKind::Reopen) => "ClosedError",
        (_, ErrorKind::Damage) => "DamageError",
        (_, ErrorKind::Internal) => "Error",
        _ => "UsageError",
    };
    Python::attach(|py| {
        let exception = py.import("lastgood._errors")?.call_method1(class, (error.to_string(),))?;
        exception.setattr("_cause", Cause(error))?;
        Ok(PyErr::from_value(exception))
    })
    .unwrap_or_else(|failure| failure)
}

pub fn invalid(message: impl Into<String>) -> PyErr {
    raise(Error::Invalid(message.into()))
}
