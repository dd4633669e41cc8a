//! Gathers one command's documents, and compares them with the stored ones.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use serde_json::Value as Json;

use crate::report;

/// Keys whose values vary with the time, the machine or the wording of a message.
const VARYING: &[&str] =
    &["started", "updated", "time", "pid", "disk_bytes", "host_memory_bytes", "peak_bytes", "forked_from", "error"];

pub struct Snapshot<'a> {
    folder: &'a Path,
    varying: &'a [&'a str],
    text: String,
    /// For each place in the documents, whether any has had more there than null or an empty list.
    filled: BTreeMap<String, bool>,
}

impl<'a> Snapshot<'a> {
    /// Of the keys in `varying`, only the type is kept.
    pub fn new(folder: &'a Path, varying: &'a [&'a str]) -> Self {
        Snapshot { folder, varying, text: String::new(), filled: BTreeMap::new() }
    }

    pub fn run(self, line: &str, status: i32) -> Self {
        let document = report(self.folder, line, status);
        self.add(&format!("lastgood {line} --json  # exits {status}"), document)
    }

    /// Each key gets a line, and so does each object of a list.
    pub fn add(mut self, title: &str, mut document: Json) -> Self {
        self.visit("", &mut document);
        writeln!(self.text, "\n$ {title}").unwrap();
        for (key, value) in document.as_object().expect("every document is an object") {
            match value.as_array().filter(|items| items.first().is_some_and(Json::is_object)) {
                Some(items) => items.iter().try_for_each(|item| writeln!(self.text, "{key}[]: {item}")),
                None => writeln!(self.text, "{key}: {value}"),
            }
            .unwrap();
        }
        self
    }

    fn visit(&mut self, place: &str, value: &mut Json) {
        *self.filled.entry(place.into()).or_default() |=
            !value.is_null() && value.as_array().is_none_or(|it| !it.is_empty());
        let key = place.rsplit('.').next().unwrap();
        let varies = VARYING.contains(&key) || self.varying.contains(&key);
        match value {
            Json::Number(_) if varies => *value = "<number>".into(),
            Json::String(_) if varies => *value = "<text>".into(),
            Json::Array(items) => items.iter_mut().for_each(|item| self.visit(place, item)),
            Json::Object(pairs) => pairs.iter_mut().for_each(|(key, item)| self.visit(&format!("{place}.{key}"), item)),
            _ => {}
        }
    }

    /// Only the places in `unfilled` may be empty in every document.
    pub fn check_but(self, name: &str, unfilled: &[&str]) {
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, self.text.trim_start());
        });
        let empty: Vec<_> = self.filled.iter().filter(|(_, filled)| !**filled).map(|(place, _)| place).collect();
        assert_eq!(empty, unfilled, "the runs for {name} leave these fields empty");
    }

    pub fn check(self, name: &str) {
        self.check_but(name, &[]);
    }
}
