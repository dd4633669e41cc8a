//! Tells how one config differs from another.

use std::collections::{BTreeMap, BTreeSet};

use crate::format::Value;

impl Value {
    /// How `new` differs, as lines like `optimizer.lr: 0.1 -> 0.2`. The order of keys does not count.
    pub(crate) fn changes_to(&self, new: &Value) -> Vec<String> {
        let (mut old_leaves, mut new_leaves) = (BTreeMap::new(), BTreeMap::new());
        self.leaves(String::new(), &mut old_leaves);
        new.leaves(String::new(), &mut new_leaves);
        let paths: BTreeSet<&String> = old_leaves.keys().chain(new_leaves.keys()).collect();
        let shown = |value: Option<&&Value>| value.map_or("unset".into(), |value| value.to_string());
        (paths.into_iter().filter(|path| old_leaves.get(*path) != new_leaves.get(*path)))
            .map(|path| {
                let name = if path.is_empty() { "config" } else { &path[1..] };
                format!("{name}: {} -> {}", shown(old_leaves.get(path)), shown(new_leaves.get(path)))
            })
            .collect()
    }

    fn leaves<'a>(&'a self, path: String, found: &mut BTreeMap<String, &'a Value>) {
        match self {
            Value::Map(pairs) => {
                for (key, value) in pairs {
                    value
                        .leaves(format!("{path}.{}", key.as_text().map_or_else(|| key.to_string(), Into::into)), found);
                }
            }
            Value::None if path.is_empty() => {}
            _ => drop(found.insert(path, self)),
        }
    }
}
