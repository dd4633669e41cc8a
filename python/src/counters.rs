//! The counters that track and limit the memory used on the host and on each device.

use lastgood::memory::{self, Counter, Group};
use pyo3::prelude::*;

use crate::call::{invalid, raise};

#[pyclass(frozen, module = "lastgood._native")]
pub struct Counters(pub memory::Counters);

#[pymethods]
impl Counters {
    fn set_limit(&self, counter: &Bound<'_, PyAny>, size: i64) -> PyResult<()> {
        self::counter(counter).map(|counter| self.0.set_limit(counter, size))
    }

    fn check(&self, device: u32, group: &str, size: u64) -> PyResult<()> {
        self.0.check(device, self::group(group)?, size).map_err(raise)
    }

    fn reserve(&self, device: u32, group: &str, size: u64) -> PyResult<()> {
        self.0.reserve(device, self::group(group)?, size).map_err(raise)
    }

    fn release(&self, device: u32, group: &str, size: u64) -> PyResult<()> {
        self.0.release(device, self::group(group)?, size).map_err(raise)
    }

    fn usage(&self, counter: &Bound<'_, PyAny>) -> PyResult<(u64, u64, Option<u64>)> {
        let usage = self.0.usage(self::counter(counter)?);
        Ok((usage.used_bytes, usage.peak_bytes, usage.limit_bytes))
    }
}

fn counter(counter: &Bound<'_, PyAny>) -> PyResult<Counter> {
    match (counter.extract(), counter.extract::<String>()) {
        (Ok(device), _) => Ok(Counter::Device(device)),
        (_, Ok(name)) => group(&name).map(Counter::Group),
        _ => Err(invalid(format!("{counter:?} is not a counter; give a device's id, 'host' or 'device'"))),
    }
}

fn group(name: &str) -> PyResult<Group> {
    match name.to_ascii_lowercase().as_str() {
        "host" => Ok(Group::Host),
        "device" => Ok(Group::Device),
        _ => Err(invalid(format!("there is no group {name:?}; choose 'host' or 'device'"))),
    }
}
