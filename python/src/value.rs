//! Converts the library's values to and from their Python form, which `_native.pyi` calls a node.

use lastgood::Value;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyList, PyString};

use crate::call::invalid;

pub fn from_node(node: &Bound<'_, PyAny>) -> PyResult<Value> {
    read(node, 0)
}

fn read(node: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
    if depth > Value::MAX_DEPTH {
        return Err(invalid(format!("a value is nested more than {} levels deep", Value::MAX_DEPTH)));
    }
    let child = |node: &Bound<'_, PyAny>| read(node, depth + 1);
    Ok(if node.is_none() {
        Value::None
    } else if node.is_instance_of::<PyBool>() {
        Value::Bool(node.extract()?)
    } else if node.is_instance_of::<PyInt>() {
        Value::Int(node.extract()?)
    } else if node.is_instance_of::<PyFloat>() {
        Value::Float(node.extract()?)
    } else if node.is_instance_of::<PyString>() {
        Value::Text(node.extract()?)
    } else if let Ok(bytes) = node.cast::<PyBytes>() {
        Value::Bytes(bytes.as_bytes().to_vec())
    } else if let Ok(items) = node.cast::<PyList>() {
        Value::List(items.iter().map(|item| child(&item)).collect::<PyResult<_>>()?)
    } else {
        let (tag, inner): (String, Bound<'_, PyAny>) = node.extract()?;
        match tag.as_str() {
            "tensor" => Value::Tensor(inner.extract()?),
            "map" => {
                let pairs: Vec<(Bound<'_, PyAny>, Bound<'_, PyAny>)> = inner.extract()?;
                Value::Map(pairs.iter().map(|(key, value)| Ok((child(key)?, child(value)?))).collect::<PyResult<_>>()?)
            }
            _ => Value::Tagged(tag, Box::new(child(&inner)?)),
        }
    })
}

pub fn to_node<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::None => Ok(py.None().into_bound(py)),
        Value::Bool(bool) => bool.into_bound_py_any(py),
        Value::Int(int) => int.into_bound_py_any(py),
        Value::Float(float) => float.into_bound_py_any(py),
        Value::Text(text) => text.into_bound_py_any(py),
        Value::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        Value::List(items) => {
            items.iter().map(|item| to_node(py, item)).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Map(pairs) => ("map", to_pairs(py, pairs)?).into_bound_py_any(py),
        Value::Tensor(name) => ("tensor", name).into_bound_py_any(py),
        Value::Tagged(tag, inner) => (tag, to_node(py, inner)?).into_bound_py_any(py),
        _ => Err(invalid(format!("{value} has no Python form"))),
    }
}

pub type Pairs<'py> = Vec<(Bound<'py, PyAny>, Bound<'py, PyAny>)>;

pub fn to_pairs<'py>(py: Python<'py>, pairs: &[(Value, Value)]) -> PyResult<Pairs<'py>> {
    pairs.iter().map(|(key, value)| Ok((to_node(py, key)?, to_node(py, value)?))).collect()
}
