//! The names under which a checkpoint's tensors leave it.

use std::collections::{BTreeSet, HashSet};

use crate::checkpoint::flat::TensorPath;
use crate::{Checkpoint, Error, Result, Tensor};

pub(super) type Named<'a> = (String, &'a Tensor);

/// The tensors at or under `key`, named from there on.
pub(super) fn select<'a>(checkpoint: &'a Checkpoint, key: Option<&str>) -> Result<Vec<Named<'a>>> {
    let places = checkpoint.tensor_paths();
    let (mut chosen, mut seen) = (Vec::new(), HashSet::new());
    let is_part = |key| {
        places.iter().any(|it| it.path.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')))
    };
    let is_submodule = key.is_some_and(|key| !is_part(key));
    for TensorPath { path, stored, opaque } in &places {
        let name = match key {
            None => Some(&path[..]),
            Some(key) if is_submodule => below_submodule(path, key),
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

/// A module's state dict is flat, with dots between the names of its submodules. A key may have slashes there.
fn below_submodule<'a>(path: &'a str, key: &str) -> Option<&'a str> {
    let (start, rest) = path.split_at_checked(key.len())?;
    let is_same = start.bytes().zip(key.bytes()).all(|(own, given)| own == given || (own, given) == (b'.', b'/'));
    if rest.is_empty() { start.rsplit(['.', '/']).next() } else { rest.strip_prefix('.') }.filter(|_| is_same)
}
