//! Finds the library's paths in a line of the list, and tells which of them name the same item.

use std::collections::HashMap;

const ROOT: &str = "lastgood::";

/// Maps each public path of a module's item to the item's id. A re-export has the same id as the original.
pub struct Paths(pub HashMap<String, u32>);

impl Paths {
    /// Replaces public paths with ids, so that it does not matter where an item is defined.
    /// A path that no longer exists stays as it is, so its line matches none of the current ones.
    pub fn resolve(&self, line: &str) -> String {
        replace(line, |path| self.find(path).map_or(path.into(), |(id, member)| format!("#{id}{member}")))
    }

    /// Drops the module from types that appear in signatures but have no public path, since it is private.
    pub fn hide_private(&self, line: &str) -> String {
        replace(line, |path| match path.rsplit_once("::") {
            Some((_, name)) if self.find(path).is_none() => format!("{{private}}::{name}"),
            _ => path.into(),
        })
    }

    /// The item that `path` starts with, and the rest of the path, such as `::open`.
    fn find<'a>(&self, path: &'a str) -> Option<(u32, &'a str)> {
        let mut ends = path.match_indices("::").map(|(end, _)| end).chain([path.len()]);
        ends.find_map(|end| Some((*self.0.get(&path[..end])?, &path[end..])))
    }
}

/// Splits a line around its first path into the library.
pub fn split(line: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = line.split_at(line.find(ROOT)?);
    let end = rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != ':').unwrap_or(rest.len());
    let (path, after) = rest.split_at(rest[..end].trim_end_matches(':').len());
    Some((before, path, after))
}

fn replace(mut line: &str, with: impl Fn(&str) -> String) -> String {
    let mut replaced = String::new();
    while let Some((before, path, after)) = split(line) {
        replaced.extend([before, &with(path)]);
        line = after;
    }
    replaced + line
}
