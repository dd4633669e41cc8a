//! The kinds of file that `import` and `export` know.

use std::path::Path;

use anyhow::{Result, ensure};
use lastgood::exchange::{ScalarFormat, TensorFormat};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Safetensors,
    Npy,
    Npz,
    Tensorboard,
    Csv,
    Jsonl,
    Libsvm,
}

/// The given format, or else the file's, if it is one for tensors.
pub fn of_tensors(given: Option<Format>, file: &Path) -> Option<TensorFormat> {
    match given {
        None => TensorFormat::of(file),
        Some(Format::Safetensors) => Some(TensorFormat::Safetensors),
        Some(Format::Npy) => Some(TensorFormat::Npy),
        Some(Format::Npz) => Some(TensorFormat::Npz),
        Some(_) => None,
    }
}

/// The given format, or else the file's, if it is one for scalars.
pub fn of_scalars(given: Option<Format>, file: &Path) -> Option<ScalarFormat> {
    match given {
        None => ScalarFormat::of(file),
        Some(Format::Tensorboard) => Some(ScalarFormat::TensorBoard),
        Some(Format::Csv) => Some(ScalarFormat::Csv),
        Some(Format::Jsonl) => Some(ScalarFormat::JsonLines),
        Some(_) => None,
    }
}

/// Sends the user of a `torch.save` file to the Python `method`.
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
