//! A request's query.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use axum::extract::Query;
use axum::http::Uri;

/// A parameter that is empty counts as absent.
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn of(uri: &Uri) -> Result<Self> {
        Ok(Params(Query::try_from_uri(uri)?.0))
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    /// Whether it is there at all, even if empty.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key == name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.text(name).with_context(|| format!("the parameter {name} is missing"))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.text(name).is_some_and(|text| !matches!(text, "0" | "false"))
    }

    /// A number.
    pub fn get<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let kind = if "0.5".parse::<T>().is_ok() { "a number, such as 0.5" } else { "a whole number, 0 or more" };
        let parse = |text: &str| text.trim().parse().map_err(|_| anyhow!("{name} must be {kind}, not {text:?}"));
        self.text(name).map(parse).transpose()
    }

    pub fn within<T>(&self, name: &str, range: RangeInclusive<T>, default: T) -> Result<T>
    where
        T: FromStr + PartialOrd + Display,
    {
        let value = self.get(name)?.unwrap_or(default);
        ensure!(range.contains(&value), "{name} must be from {} to {}, not {value}", range.start(), range.end());
        Ok(value)
    }

    /// The steps between `from` and `to`. A chart's edges may lie between steps, or before the first.
    pub fn steps(&self) -> Result<RangeInclusive<u64>> {
        let from = self.within("from", f64::NEG_INFINITY..=f64::INFINITY, 0.0)?;
        let to = self.within("to", from..=f64::INFINITY, f64::INFINITY)?;
        Ok(from.floor() as u64..=to.ceil() as u64)
    }
}
