//! Every name that a state has for its tensors.
//!
//! Format 1 lists a tied tensor once. Only the state's values tell of its other names, and the tags that Python's
//! containers were stored under are thus a part of that format.

use std::collections::HashSet;

use indexmap::IndexMap;

use crate::Value;
use crate::checkpoint::Tensor;

/// A place in the state that holds a tensor.
pub(crate) struct TensorPath<'a> {
    pub path: String,
    /// The name that the tensor is listed under.
    pub stored: &'a str,
    /// Whether the stored bytes stand for a type that only Python knows.
    pub opaque: bool,
}

type Tensors = IndexMap<String, Tensor>;

/// The states of random generators are left out.
pub(crate) fn tensor_paths<'a>(values: &'a Value, tensors: &'a Tensors) -> Vec<TensorPath<'a>> {
    let (mut places, mut referred) = (Vec::new(), HashSet::new());
    for (key, value) in values.entries() {
        references(value, &mut referred);
        if !matches!(key, Value::Tagged(tag, _) if tag == "lastgood.generators") {
            walk(tensors, value, part(key), &mut places);
        }
    }
    let loose = tensors.keys().filter(|name| !referred.contains(name.as_str()));
    places.extend(loose.map(|name| TensorPath { path: name.clone(), stored: name, opaque: false }));
    places
}

fn walk<'a>(tensors: &Tensors, value: &'a Value, path: String, places: &mut Vec<TensorPath<'a>>) {
    match value {
        Value::Tensor(stored) => places.push(TensorPath { path, stored, opaque: false }),
        Value::Map(pairs) => {
            pairs.iter().for_each(|(key, value)| walk(tensors, value, format!("{path}/{}", part(key)), places));
        }
        Value::List(items) => {
            items.iter().enumerate().for_each(|(at, item)| walk(tensors, item, format!("{path}/{at}"), places));
        }
        Value::Tagged(tag, inner) => {
            match (tag.as_str(), if let Value::List(items) = &**inner { &items[..] } else { &[] }) {
                ("generator", _) => {}
                ("torch.Tensor" | "numpy.array" | "jax.Array", [Value::Tensor(stored), dtype, ..]) => {
                    let opaque = tensors.get(stored).is_some_and(|held| Some(held.dtype().name()) != dtype.as_text());
                    places.push(TensorPath { path, stored, opaque });
                }
                (
                    "state_dict" | "optimizer" | "OrderedDict" | "Counter" | "defaultdict" | "deque" | "namedtuple"
                    | "mapping" | "torch.composite",
                    [contents, ..],
                ) => walk(tensors, contents, path, places),
                _ => walk(tensors, inner, path, places),
            }
        }
        _ => {}
    }
}

fn references<'a>(value: &'a Value, found: &mut HashSet<&'a str>) {
    match value {
        Value::Tensor(name) => drop(found.insert(name)),
        Value::Map(pairs) => pairs.iter().for_each(|(_, value)| references(value, found)),
        Value::List(items) => items.iter().for_each(|item| references(item, found)),
        Value::Tagged(_, inner) => references(inner, found),
        _ => {}
    }
}

fn part(key: &Value) -> String {
    key.as_text().map_or_else(|| key.to_string(), Into::into)
}
