//! Sessions, which give a thread a stable view of the model, and spaces, which hold a session's variables.

use lastgood::session::{self, Lookup};
use pyo3::prelude::*;

use crate::call::blocking;
use crate::checkpoint::Tensor;
use crate::memory::Dense;

#[derive(FromPyObject)]
enum Variable {
    Name(String),
    Pair(i64, u32),
}

impl Variable {
    fn lookup(&self) -> Lookup<'_> {
        match self {
            Variable::Name(name) => name.as_str().into(),
            Variable::Pair(node, index) => (*node, *index).into(),
        }
    }
}

#[pyclass(frozen, module = "lastgood._native")]
pub struct Sessions(pub session::Sessions);

#[pymethods]
impl Sessions {
    fn start(&self, py: Python<'_>) -> PyResult<Session> {
        blocking(py, || self.0.start()).map(Session)
    }

    fn resume(&self, py: Python<'_>, id: u64) -> PyResult<Session> {
        blocking(py, || self.0.resume(id)).map(Session)
    }

    fn current(&self, py: Python<'_>) -> PyResult<Session> {
        blocking(py, || self.0.current()).map(Session)
    }

    fn get(&self, py: Python<'_>, id: u64) -> PyResult<Session> {
        blocking(py, || self.0.get(id)).map(Session)
    }

    fn end(&self, py: Python<'_>, id: u64) -> PyResult<()> {
        blocking(py, || self.0.end(id))
    }

    fn live(&self, py: Python<'_>) -> PyResult<Vec<u64>> {
        blocking(py, || self.0.live())
    }

    fn snapshot(&self, py: Python<'_>, id: u64) -> PyResult<Space> {
        blocking(py, || self.0.snapshot(id)).map(Space)
    }
}

#[pyclass(frozen, module = "lastgood._native")]
pub struct Session(session::Session);

#[pymethods]
impl Session {
    #[getter]
    fn id(&self) -> u64 {
        self.0.id()
    }

    fn put(&self, py: Python<'_>, variable: Variable, tensor: Dense) -> PyResult<(i64, u32)> {
        let view = tensor.view()?;
        blocking(py, || self.0.put(variable.lookup(), view)).map(|key| (key.node, key.index))
    }

    fn put_named(&self, py: Python<'_>, key: (i64, u32), name: &str, tensor: Dense) -> PyResult<()> {
        let view = tensor.view()?;
        blocking(py, || self.0.put_named(key, name, view))
    }

    fn placeholder(&self, py: Python<'_>, key: (i64, u32), name: Option<&str>) -> PyResult<()> {
        blocking(py, || self.0.placeholder(key, name))
    }

    fn remove(&self, py: Python<'_>, variable: Variable) -> PyResult<bool> {
        blocking(py, || self.0.remove(variable.lookup()))
    }

    fn store(&self, py: Python<'_>, node: i64, name: &str, tensor: Dense) -> PyResult<()> {
        let view = tensor.view()?;
        blocking(py, || self.0.store(node, name, view))
    }

    fn clear_stash(&self, py: Python<'_>) -> PyResult<()> {
        blocking(py, || self.0.clear_stash())
    }

    fn space(&self, py: Python<'_>) -> PyResult<Space> {
        blocking(py, || self.0.space()).map(Space)
    }

    fn snapshot(&self, py: Python<'_>) -> PyResult<u64> {
        blocking(py, || self.0.snapshot())
    }
}

#[pyclass(frozen, module = "lastgood._native")]
pub struct Space(session::Space);

type Listed<'a> = ((i64, u32), Option<&'a str>, Option<Tensor>);

#[pymethods]
impl Space {
    fn get(&self, variable: Variable) -> Option<Tensor> {
        self.0.get(variable.lookup()).cloned().map(Tensor)
    }

    fn variables(&self) -> Vec<Listed<'_>> {
        let variables = self.0.variables();
        variables
            .map(|variable| {
                ((variable.key.node, variable.key.index), variable.name.as_deref(), variable.tensor.clone().map(Tensor))
            })
            .collect()
    }

    fn extract(&self, node: i64, name: &str) -> Option<Tensor> {
        self.0.extract(node, name).cloned().map(Tensor)
    }

    fn stash(&self) -> Vec<(i64, &str)> {
        self.0.stash().map(|(node, name, _)| (node, name)).collect()
    }
}
