//! Numbers in text.

use crate::exchange::files::shown;

/// Parses an `f32`, and refuses one that only became infinite by being too large.
pub(super) fn number(text: &[u8], what: &str) -> Result<f32, String> {
    match fast_float2::parse::<f32, _>(text) {
        Ok(value) if value.is_infinite() && text.iter().any(u8::is_ascii_digit) => {
            Err(format!("the {what} {} is too large for a 32-bit float", shown(text)))
        }
        Ok(value) => Ok(value),
        Err(_) if text.contains(&0) => Err("it holds NUL bytes; save the file as UTF-8 text, not UTF-16".into()),
        Err(_) => Err(format!("the {what} {} is not a number", shown(text))),
    }
}
