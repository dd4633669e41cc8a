//! Tells how one config differs from another.

use std::collections::{BTreeMap, BTreeSet};

use crate::format::Value;

impl Value {
    /// How `new` differs, as lines like `optimizer.lr: 0.1 -> 0.2`. The order of keys does not count.
    pub(crate) fn changes_to(&self, new: &Value) -> Vec<String> {
        let [old, new] = [self, new].map(|it| BTreeMap::from_iter(it.leaves()));
        let paths: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
        let shown = |value: Option<&&Value>| value.map_or("unset".into(), |value| value.to_string());
        let changed = paths.into_iter().filter(|path| old.get(*path) != new.get(*path));
        changed.map(|path| format!("{path}: {} -> {}", shown(old.get(path)), shown(new.get(path)))).collect()
    }

    /// A config's values other than maps, in order, each under its keys joined by dots.
    #[doc(hidden)]
    pub fn leaves(&self) -> Vec<(String, &Value)> {
        let (mut leaves, mut pending) = (Vec::new(), vec![(None::<String>, self)]);
        while let Some((path, value)) = pending.pop() {
            match value {
                Value::Map(pairs) => pending.extend(pairs.iter().rev().map(|(key, item)| {
                    let key = key.as_text().map_or_else(|| key.to_string(), String::from);
                    (Some(path.as_ref().map(|path| format!("{path}.{key}")).unwrap_or(key)), item)
                })),
                Value::None if path.is_none() => {}
                leaf => leaves.push((path.unwrap_or_else(|| "config".into()), leaf)),
            }
        }
        leaves
    }
}
