//! The names under which a checkpoint's tensors leave it.
//!
//! A tied tensor is stored once, and only the state's values tell of its other names. The tags are those of the
//! Python package.

use std::collections::{BTreeSet, HashSet};

use crate::{Checkpoint, Error, Result, Tensor, Value};

pub(super) type Named<'a> = (String, &'a Tensor);

/// A place in the state that holds a tensor.
struct Place<'a> {
    path: String,
    stored: &'a str,
    /// Whether the stored bytes stand for a type that only Python knows.
    opaque: bool,
}

/// The tensors at or under `key`, named from there on.
pub(super) fn select<'a>(checkpoint: &'a Checkpoint, key: Option<&str>) -> Result<Vec<Named<'a>>> {
    let places = places(checkpoint);
    let (mut chosen, mut seen) = (Vec::new(), HashSet::new());
    for Place { path, stored, opaque } in &places {
        let name = match key {
            None => Some(&path[..]),
            Some(key) if key == path => path.rsplit('/').next(),
            Some(key) => path.strip_prefix(key).and_then(|rest| rest.strip_prefix('/')),
        };
        let Some(name) = name else { continue };
        if *opaque || !seen.insert(name) {
            let cause = if *opaque { "its type is not one that files share" } else { "two tensors have that name" };
            return Err(Error::Invalid(format!("cannot export {path:?}: {cause}; give a key that leaves it out")));
        }
        chosen.push((name.to_owned(), checkpoint.tensor(stored)?));
    }
    match key {
        _ if !chosen.is_empty() => Ok(chosen),
        None => Err(Error::Invalid(format!("step {} has no tensors to export", checkpoint.step()))),
        Some(key) => {
            let parts: BTreeSet<_> = places.iter().filter_map(|place| place.path.split('/').next()).collect();
            Err(Error::unknown("key with tensors called", key, parts))
        }
    }
}

fn places(checkpoint: &Checkpoint) -> Vec<Place<'_>> {
    let (mut places, mut referred) = (Vec::new(), HashSet::new());
    for (key, value) in checkpoint.values() {
        references(value, &mut referred);
        if !matches!(key, Value::Tagged(tag, _) if tag == "lastgood.generators") {
            walk(checkpoint, value, part(key), &mut places);
        }
    }
    let loose = checkpoint.tensors().filter(|(name, _)| !referred.contains(name));
    places.extend(loose.map(|(name, _)| Place { path: name.into(), stored: name, opaque: false }));
    places
}

fn walk<'a>(checkpoint: &Checkpoint, value: &'a Value, path: String, places: &mut Vec<Place<'a>>) {
    match value {
        Value::Tensor(stored) => places.push(Place { path, stored, opaque: false }),
        Value::Map(pairs) => {
            pairs.iter().for_each(|(key, value)| walk(checkpoint, value, format!("{path}/{}", part(key)), places));
        }
        Value::List(items) => {
            items.iter().enumerate().for_each(|(at, item)| walk(checkpoint, item, format!("{path}/{at}"), places));
        }
        Value::Tagged(tag, inner) => {
            match (tag.as_str(), if let Value::List(items) = &**inner { &items[..] } else { &[] }) {
                ("generator", _) => {}
                ("torch.Tensor" | "numpy.array", [Value::Tensor(stored), dtype, ..]) => {
                    let opaque =
                        checkpoint.tensor(stored).is_ok_and(|held| Some(held.dtype().name()) != dtype.as_text());
                    places.push(Place { path, stored, opaque });
                }
                (
                    "state_dict" | "optimizer" | "OrderedDict" | "Counter" | "defaultdict" | "deque" | "namedtuple"
                    | "mapping",
                    [contents, ..],
                ) => walk(checkpoint, contents, path, places),
                _ => walk(checkpoint, inner, path, places),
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
