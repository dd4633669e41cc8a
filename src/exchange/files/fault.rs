//! How a file's faults are put to its owner.

use std::path::Path;

use crate::Error;

const SHOWN_BYTES: usize = 40;

pub(crate) fn fault(path: &Path, line: Option<u64>, detail: impl Into<String>) -> Error {
    Error::Input { path: path.into(), line, detail: detail.into() }
}

/// Quotes the start of some input, with control characters escaped.
pub(crate) fn shown(text: &[u8]) -> String {
    let more = if text.len() > SHOWN_BYTES { "..." } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)]))
}
