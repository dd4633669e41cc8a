//! Calls into the library: without the GIL, open to Ctrl-C, and with errors as exceptions.

use std::cell::RefCell;

use lastgood::{Error, ErrorKind};
use pyo3::prelude::*;

thread_local! {
    /// What a signal handler or a callback raised while this thread was in the library.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs `work` without the GIL. An exception from a signal handler ends its waits and is raised.
pub fn blocking<T: Send>(py: Python<'_>, work: impl FnOnce() -> lastgood::Result<T> + Send) -> PyResult<T> {
    let signalled = || Python::try_attach(|py| py.check_signals().map_err(hold).is_err()).unwrap_or(false);
    let outcome = py.detach(|| lastgood::interruptible(signalled, work));
    RAISED.take().map_or_else(|| outcome.map_err(raise), Err)
}

/// Keeps an exception for the enclosing [`blocking`] to raise, and gives the library an error to stop on.
pub fn hold(exception: PyErr) -> Error {
    RAISED.set(Some(exception));
    Error::Interrupted
}

/// The library's error inside an exception, so that one that passes through Python keeps its meaning.
#[pyclass(frozen)]
struct Cause(Error);

/// The error for the library to stop on when a callback has raised. Other ranks see its text.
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
