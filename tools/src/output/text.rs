//! Formats names, numbers and times for people to read.

use std::fmt::Display;
use std::path::Path;
use std::time::SystemTime;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lastgood::Status;

/// Escapes control characters and text direction overrides, which a terminal would act on instead of showing.
pub fn escape(text: impl Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// A float to six significant digits.
pub fn float(value: f64) -> String {
    let rounded = format!("{value:.5e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e9).contains(&rounded.abs()) { format!("{rounded}") } else { format!("{rounded:e}") }
}

/// A size, such as `1.5 MiB`.
pub fn bytes(count: u64) -> String {
    bytesize::ByteSize(count).to_string()
}

/// A count with its noun, such as `2 rows`.
pub fn count(count: usize, noun: &str) -> String {
    match (count, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "entry") => format!("{count} entries"),
        _ => format!("{count} {noun}s"),
    }
}

/// The local date and time.
pub fn time(time: SystemTime) -> String {
    let local = Timestamp::try_from(time).map(|time| TimeZone::system().to_datetime(time));
    or_dash(local.ok().map(|local| local.strftime("%Y-%m-%d %H:%M:%S").to_string()))
}

/// The value, or a dash for none.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// A status in one word.
pub fn status_name(status: Status) -> &'static str {
    match status {
        Status::Live { .. } => "live",
        Status::Finished => "finished",
        Status::Crashed => "crashed",
        _ => "unknown",
    }
}

/// A status, with the writer of a live run.
pub fn status(status: Status) -> String {
    match status {
        Status::Live { pid: pid @ 1.., .. } => format!("live (pid {pid})"),
        _ => status_name(status).into(),
    }
}

/// A status, and the step from which the run has stayed NaN or infinite.
pub fn with_nan(status: String, from: Option<u64>) -> String {
    from.map(|step| format!("{status}, NaN from {step}")).unwrap_or(status)
}

/// A list with its middle left out, if it is long.
pub fn abridged(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > 9 {
        let gap = format!("... {} more ...", items.len() - 8);
        items.splice(4..items.len() - 4, [gap]);
    }
    items.join(", ")
}

/// Quotes a word for the shell, if it needs quoting.
pub fn quote(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.into(), String::from)
}

/// A path as an argument of a command that the user can paste.
pub fn quote_path(path: &Path) -> String {
    let path = path.to_string_lossy();
    quote(&if path.starts_with('-') { format!("./{path}") } else { path.into() })
}
