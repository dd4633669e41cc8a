//! What the columns of a table, or the keys of a JSON object, stand for.

use crate::exchange::files::shown;

/// Each list is in order of preference.
const STEP_NAMES: [&str; 5] = ["_step", "step", "global_step", "trainer/global_step", "iteration"];
const TIME_NAMES: [&str; 4] = ["wall_time", "walltime", "_timestamp", "timestamp"];
const NAME_NAMES: [&str; 4] = ["tag", "metric", "key", "name"];
/// Up to here a float holds every whole number.
const MAX_FLOAT_STEP: f64 = (1u64 << 53) as f64;

pub(super) const NOT_NUMBERS: &str = "of a kind other than a number";
pub(super) const EXTRA: &str = "beside the step, name and value";

pub(super) struct Columns {
    pub step: usize,
    /// Whether epochs stand in for steps, as in the logs of Keras.
    pub by_epoch: bool,
    pub time: Option<usize>,
    pub value: Option<usize>,
    /// With it, a row holds one scalar's name and value. Without it, each other column is a scalar.
    pub name: Option<usize>,
}

impl Columns {
    /// `None` without a step column.
    pub fn of(names: &[impl AsRef<str>]) -> Option<Self> {
        let plain = |byte: u8| if byte == b' ' || byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
        let position =
            |wanted: &&str| names.iter().position(|name| name.as_ref().bytes().map(plain).eq(wanted.bytes()));
        let find = |wanted: &[&str]| wanted.iter().find_map(position);
        let (step, value) = (find(&STEP_NAMES), find(&["value"]));
        Some(Columns {
            step: step.or_else(|| find(&["epoch"]))?,
            by_epoch: step.is_none(),
            time: find(&TIME_NAMES),
            value,
            name: value.and_then(|_| find(&NAME_NAMES)),
        })
    }

    /// Whether the column says where a value belongs.
    pub fn is_key(&self, column: usize) -> bool {
        [Some(self.step), self.time, self.name].contains(&Some(column))
    }
}

pub(super) fn no_step(what: &str) -> String {
    format!("it has no step; call one {what} {} or epoch", STEP_NAMES.join(", "))
}

/// Tools that keep every column as floats write step 10 as `10.0`.
pub(super) fn step(text: &[u8]) -> Result<u64, String> {
    let whole = || str::from_utf8(text).ok()?.parse().ok();
    let is_step = |step: &f64| (0.0..=MAX_FLOAT_STEP).contains(step) && step.fract() == 0.0;
    whole()
        .or_else(|| fast_float2::parse(text).ok().filter(is_step).map(|step: f64| step as u64))
        .ok_or_else(|| format!("the step must be a whole number from 0, and is {}", shown(text)))
}
