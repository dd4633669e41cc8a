//! The conditions that a watchpoint can test, and their parameters.

use std::fmt;
use std::str::FromStr;

use super::spike::Spikes;
use crate::{Error, Result};

/// The nodes that a condition applies to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    Any,
    Weights,
    Gradients,
    Activations,
    /// The scalars that are named, or else those with `loss` in their name.
    Losses,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rule {
    NonFinite,
    Flagged,
    Initial,
    Threshold,
    Unchanged,
    Spike,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Kind {
    pub name: &'static str,
    pub target: Target,
    pub rule: Rule,
    /// A watchpoint sets exactly one of these.
    tests: &'static [&'static str],
    /// Its other parameters.
    settings: &'static [&'static str],
    defaults: &'static [(&'static str, f64)],
}

const fn kind(name: &'static str, target: Target, rule: Rule, tests: &'static [&'static str]) -> Kind {
    Kind { name, target, rule, tests, settings: &[], defaults: &[] }
}

pub(crate) const RANGE: [&str; 2] = ["range_start_inclusive", "range_end_inclusive"];

static KINDS: [Kind; 19] = {
    use Rule::*;
    use Target::*;
    const INITIAL: &[&str] = &["zero_percentage_ge", "max_gt", "min_lt"];
    const LARGE: &[&str] = &["abs_mean_gt", "max_gt", "min_gt", "mean_gt"];
    const SMALL: &[&str] = &["abs_mean_lt", "max_lt", "min_lt", "mean_lt"];
    const RANGES: &[&str] = &["range_percentage_lt", "range_percentage_gt", "max_min_lt", "max_min_gt"];
    [
        kind("tensor_overflow", Any, NonFinite, &[]),
        kind("weight_overflow", Weights, NonFinite, &[]),
        kind("gradient_exploding", Gradients, NonFinite, &[]),
        kind("operator_overflow", Any, Flagged, &[]),
        kind("weight_initialization", Weights, Initial, INITIAL),
        kind("tensor_initialization", Any, Initial, INITIAL),
        kind("tensor_too_large", Any, Threshold, LARGE),
        kind("weight_too_large", Weights, Threshold, LARGE),
        kind("gradient_too_large", Gradients, Threshold, LARGE),
        kind("tensor_too_small", Any, Threshold, SMALL),
        kind("weight_too_small", Weights, Threshold, SMALL),
        kind("gradient_vanishing", Gradients, Threshold, SMALL),
        Kind {
            defaults: &[("zero_percentage_ge", 100.0)],
            ..kind("tensor_all_zero", Any, Threshold, &["zero_percentage_ge"])
        },
        Kind {
            settings: &["rtol", "atol"],
            defaults: &[("rtol", 1e-5), ("atol", 1e-8)],
            ..kind("weight_not_changed", Weights, Unchanged, &[])
        },
        Kind {
            defaults: &[("abs_mean_update_ratio_gt", 0.1)],
            ..kind("weight_change_too_large", Weights, Threshold, &["abs_mean_update_ratio_gt"])
        },
        Kind {
            defaults: &[("abs_mean_update_ratio_lt", 1e-4)],
            ..kind("weight_change_too_small", Weights, Threshold, &["abs_mean_update_ratio_lt"])
        },
        Kind { settings: &RANGE, ..kind("tensor_range", Any, Threshold, RANGES) },
        Kind { settings: &RANGE, ..kind("activation_range", Activations, Threshold, RANGES) },
        Kind {
            settings: &["window"],
            defaults: &[("spreads_gt", Spikes::SPREADS), ("window", Spikes::WINDOW)],
            ..kind("scalar_spike", Losses, Spike, &["spreads_gt"])
        },
    ]
};

/// A valid condition with its parameters, written as in `tensor_too_large:max_gt=100`.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub(crate) kind: &'static Kind,
    /// Sorted, with the defaults filled in.
    parameters: Vec<(&'static str, f64)>,
}

impl Condition {
    /// Checks a condition's name and parameters. An error lists what is valid.
    pub fn new(name: &str, given: &[(&str, f64)]) -> Result<Self> {
        let kind = KINDS.iter().find(|kind| kind.name.eq_ignore_ascii_case(name));
        let kind = kind.ok_or_else(|| Error::unknown("condition", name, KINDS.iter().map(|kind| kind.name)))?;
        let refuse = |fault: String| Err(Error::Invalid(format!("{}: {fault}", kind.name)));
        let mut condition = Condition { kind, parameters: Vec::new() };
        for &(name, value) in given {
            let known = || kind.tests.iter().chain(kind.settings);
            let found = known().find(|known| known.eq_ignore_ascii_case(name));
            let name =
                *found.ok_or_else(|| Error::unknown("parameter", format!("{name} of {}", kind.name), known()))?;
            let (valid, wanted) = match name {
                "window" => ((2.0..=1e5).contains(&value), "from 2 to 100,000"),
                _ if name.contains("percentage") => ((0.0..=100.0).contains(&value), "from 0 to 100"),
                _ if name.starts_with("abs_") || name.ends_with("tol") => {
                    ((0.0..f64::INFINITY).contains(&value), "finite, and 0 or more")
                }
                _ => (value.is_finite(), "finite"),
            };
            if !valid {
                return refuse(format!("{name} must be {wanted}, not {value}"));
            }
            if condition.get(name).is_some() {
                return refuse(format!("{name} is given twice"));
            }
            condition.parameters.push((name, value));
        }
        let missing: Vec<_> = kind.defaults.iter().filter(|(name, _)| condition.get(name).is_none()).collect();
        condition.parameters.extend(missing);
        condition.parameters.sort_by_key(|(name, _)| *name);

        let tests = kind.tests.iter().filter(|test| condition.get(test).is_some()).count();
        if let (Some(example), false) = (kind.tests.first(), tests == 1) {
            return refuse(format!("set exactly one of {}, as in {}:{example}=10", kind.tests.join(", "), kind.name));
        }
        let ordered = matches!(RANGE.map(|bound| condition.get(bound)), [Some(start), Some(end)] if start <= end);
        if condition.test().is_some_and(|(test, _)| test.starts_with("range_percentage")) && !ordered {
            return refuse(format!("a percentage needs {} and {}, with the start at most the end", RANGE[0], RANGE[1]));
        }
        Ok(condition)
    }

    /// The name of every condition, with the names of the parameters that it takes.
    pub fn all() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
        KINDS.iter().map(|kind| (kind.name, [kind.tests, kind.settings].concat()))
    }

    /// Its name, such as `tensor_too_large`.
    pub fn name(&self) -> &'static str {
        self.kind.name
    }

    /// Its parameters, defaults included.
    pub fn parameters(&self) -> &[(&'static str, f64)] {
        &self.parameters
    }

    pub(crate) fn get(&self, name: &str) -> Option<f64> {
        self.parameters.iter().find(|(own, _)| *own == name).map(|(_, value)| *value)
    }

    /// The one test that is set, with its threshold.
    pub(crate) fn test(&self) -> Option<(&'static str, f64)> {
        self.parameters.iter().copied().find(|(name, _)| self.kind.tests.contains(name))
    }

    /// Whether it compares a tensor with the step before.
    pub(crate) fn needs_previous(&self) -> bool {
        self.kind.rule == Rule::Unchanged
            || self.test().is_some_and(|(test, _)| test.starts_with("abs_mean_update_ratio"))
    }
}

impl FromStr for Condition {
    type Err = Error;

    /// Colons, commas, brackets and spaces all separate, so `name(max_gt = 3)` is read too.
    fn from_str(text: &str) -> Result<Self> {
        let separates = |c: char| c.is_whitespace() || ":,;()=".contains(c);
        let mut words = text.split(separates).filter(|word| !word.is_empty());
        let (name, mut given) = (words.next().unwrap_or_default(), Vec::new());
        while let Some(parameter) = words.next() {
            let Some(value) = words.next().and_then(|value| value.parse().ok()) else {
                // An unknown name explains more than its missing number does.
                if let Err(unknown @ Error::Unknown { .. }) = Condition::new(name, &[(parameter, 0.0)]) {
                    return Err(unknown);
                }
                return Err(Error::Invalid(format!("{name}: {parameter} needs a number, as in {parameter}=1")));
            };
            given.push((parameter, value));
        }
        Condition::new(name, &given)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        for (index, (name, value)) in self.parameters.iter().enumerate() {
            write!(f, "{}{name}={value:?}", if index == 0 { ':' } else { ',' })?;
        }
        Ok(())
    }
}
