//! The public API as lines of text: those that `public-api` gives, less what no caller can depend on.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use public_api::PublicItem;
use public_api::tokens::Token;
use serde_json::Value;

use crate::paths::{self, Paths};

/// The compiler implements these, but stable Rust cannot name them.
const UNSTABLE_TRAITS: [&str; 2] = ["Freeze", "UnsafeUnpin"];

pub struct Api {
    lines: BTreeSet<String>,
    paths: Paths,
}

impl Api {
    pub fn read(file: &str) -> Result<Self> {
        let listed = public_api::Builder::from_rustdoc_json(file).omit_blanket_impls(true).build()?;
        let json: Value = serde_json::from_str(&std::fs::read_to_string(file)?)?;
        let index = &json["index"];

        let (mut lines, mut paths) = (Vec::new(), HashMap::new());
        for item in listed.items() {
            let own = &index[item.id().0.to_string()];
            let parent = item.parent_id().map_or(&Value::Null, |id| &index[id.0.to_string()]);
            if !is_promised(own, parent) {
                continue;
            }
            let line = mark_fields(render(item), own);
            let path = paths::split(&line).map_or("", |(_, path, _)| path);
            if is(parent, "module") {
                paths.insert(path.to_owned(), item.id().0);
            }
            // No caller implements a sealed trait, so it may gain required items.
            if !line.contains("::Sealed") {
                lines.extend(exhaustive_members(own, index).map(|members| format!("{path} has exactly {members}")));
            }
            if own["inner"]["trait"]["is_dyn_compatible"] == true {
                lines.push(format!("{path} is dyn compatible"));
            }
            lines.push(line);
        }
        let paths = Paths(paths);
        Ok(Api { lines: lines.iter().map(|line| paths.hide_private(line)).collect(), paths })
    }

    pub fn lines(&self) -> impl Iterator<Item = &String> {
        self.lines.iter()
    }

    /// The lines of an earlier list that no longer hold.
    pub fn missing<'a>(&self, pinned: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        let current: HashSet<_> = self.lines().map(|line| self.paths.resolve(line)).collect();
        pinned.filter(|line| !current.contains(&self.paths.resolve(line))).collect()
    }
}

fn is(item: &Value, kind: &str) -> bool {
    item["inner"].get(kind).is_some()
}

/// Whether losing the item's line could break a caller in a way that no other line shows.
fn is_promised(item: &Value, parent: &Value) -> bool {
    let Some(block) = item["inner"].get("impl") else {
        // A module shows in its items' paths, and a trait fixes the signatures of the methods that implement it.
        let implements_trait = is(item, "function") && !parent["inner"]["impl"]["trait"].is_null();
        return !is(item, "module") && !implements_trait;
    };
    match block["trait"]["path"].as_str() {
        Some(name) => block["is_negative"] == false && !UNSTABLE_TRAITS.contains(&name),
        // A block of methods matters only for the bounds on its type parameters.
        None => elements(&block["generics"]["params"]).any(|parameter| parameter["kind"].get("lifetime").is_none()),
    }
}

/// The item's line. A lifetime that is used only once becomes `'_`, since either spelling means the same.
fn render(item: &PublicItem) -> String {
    let is_single = |token: &Token| item.tokens().filter(|other| *other == token).count() == 1;
    let texts = item.tokens().map(|token| match token {
        Token::Lifetime(name) if name != "'static" && is_single(token) => "'_",
        _ => token.text(),
    });
    texts.collect()
}

/// Ends the line of a struct or a variant with `{ .. }` if its fields are named or all private.
///
/// That tells it from one without fields, and hides whether private fields have names, which callers cannot see.
fn mark_fields(line: String, item: &Value) -> String {
    let (of_struct, of_variant) = (&item["inner"]["struct"]["kind"], &item["inner"]["variant"]["kind"]);
    match of_struct["tuple"].as_array() {
        Some(fields) if !fields.is_empty() && fields.iter().all(Value::is_null) => {
            line.replace(&format!("({})", vec!["_"; fields.len()].join(", ")), "") + " { .. }"
        }
        _ if of_struct["plain"].is_object() || of_variant["struct"].is_object() => line + " { .. }",
        _ => line,
    }
}

/// The members that callers must spell out in full to match, build or implement the item. Adding one breaks them.
fn exhaustive_members(item: &Value, index: &Value) -> Option<String> {
    let inner = &item["inner"];
    let (fields, variant) = (&inner["struct"]["kind"]["plain"], &inner["variant"]["kind"]["struct"]);
    let (kind, ids) = match [fields, variant].into_iter().find(|fields| fields["has_stripped_fields"] == false) {
        _ if elements(&item["attrs"]).any(|attribute| attribute == "non_exhaustive") => return None,
        Some(fields) => ("fields", &fields["fields"]),
        None if is(item, "enum") => ("variants", &inner["enum"]["variants"]),
        None if is(item, "trait") => ("required items", &inner["trait"]["items"]),
        None => return None,
    };
    let members = elements(ids).map(|id| &index[id.to_string()]);
    let required = members.filter(|member| member["inner"]["function"]["has_body"] != true);
    let names: BTreeSet<_> = required.filter_map(|member| member["name"].as_str()).collect();
    Some(format!("the {kind} {{{}}}", Vec::from_iter(names).join(", ")))
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
