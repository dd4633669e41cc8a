//! The file formats that `import` and `export` support.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
pub use lastgood::exchange::Format;

/// Parses `--format`, and lists its values for the help and the completions.
pub fn parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::ALL.iter().map(|format| format.name())).try_map(|name| name.parse::<Format>())
}

/// Rejects a `torch.save` file, with a message that points to the Python `method` that handles it.
pub fn refuse_torch(given: Option<Format>, file: &Path, method: &str) -> Result<()> {
    let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
    let is_torch = matches!(extension.to_str(), Some("pt" | "pth" | "bin" | "ckpt")) && !file.is_dir();
    ensure!(
        given.is_some() || !is_torch,
        "{} is named as a torch.save file, which needs PyTorch; call run.{method} in Python, or pass --format",
        file.display()
    );
    Ok(())
}
