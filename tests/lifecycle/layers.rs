//! The source keeps to the layers that `docs/architecture.md` lists.

use std::path::Path;

const LAYERS: [&str; 17] = [
    "format",
    "store",
    "migrations",
    "catalog",
    "tensor",
    "memory",
    "placement",
    "checkpoint",
    "session",
    "pages",
    "history",
    "debugger",
    "ranks",
    "lifecycle",
    "mirror",
    "run",
    "exchange",
];

/// Each layer's files with their code, without tests and comments.
fn sources() -> impl Iterator<Item = (usize, String, String)> {
    LAYERS.iter().enumerate().flat_map(|(layer, name)| {
        let folder =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(if *name == "migrations" { "" } else { "src" }).join(name);
        crate::support::files(&folder).into_iter().filter_map(move |(path, bytes)| {
            let path = path.strip_prefix(env!("CARGO_MANIFEST_DIR")).unwrap().display().to_string();
            let text = String::from_utf8(bytes).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            let code = code.filter(|line| !line.trim_start().starts_with("//")).collect();
            let is_test = ["tests", "fuzz", "golden", "simulation", "fixtures"].iter().any(|word| path.contains(word));
            (!is_test).then_some((layer, path, code))
        })
    })
}

#[test]
fn each_layer_uses_only_those_before_it() {
    for (layer, path, code) in sources() {
        let later = LAYERS[layer + 1..].iter().find(|name| code.contains(&format!("crate::{name}::")));
        assert_eq!(later, None, "{path}");
        let imports_run = code.split("use crate::").skip(1).any(|rest| {
            let mut names = rest.split(';').next().unwrap().split(|c: char| !c.is_alphanumeric());
            names.any(|name| ["Run", "Timeline", "Options"].contains(&name))
        });
        assert!(!imports_run || ["run", "exchange"].contains(&LAYERS[layer]), "{path} uses the run's front");
    }
}

#[test]
fn only_the_store_and_the_catalog_touch_tables() {
    let users = sources().filter(|(_, _, code)| code.contains("tables::"));
    let last = LAYERS.iter().position(|name| *name == "catalog").unwrap();
    assert_eq!(Vec::from_iter(users.filter(|(layer, ..)| *layer > last).map(|(_, path, _)| path)), [""; 0]);
}
