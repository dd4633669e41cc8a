//! The file formats that `import` and `export` support.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
pub use lastgood::exchange::Format;

use crate::output::json::Json;

/// Parses `--format`, and lists its values for the help and the completions.
pub fn parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::ALL.iter().map(|format| format.name())).try_map(|name| name.parse::<Format>())
}

/// Whether the name is that of a `torch.save` file, of an index of such shards, or of a folder with only those.
pub fn is_torch(file: &Path) -> bool {
    let has = |names: [&str; 2]| names.iter().any(|name| file.join(name).is_file());
    if file.is_dir() {
        return has(["pytorch_model.bin", "pytorch_model.bin.index.json"])
            && Format::of_source(file).is_none_or(|it| it != Format::Safetensors);
    }
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    [".pt", ".pth", ".bin", ".ckpt", ".pth.tar", ".bin.index.json"].iter().any(|end| name.ends_with(end))
}

/// Whether it is a folder that Orbax has written: a checkpoint, one item of it, or a manager's folder of steps.
pub fn is_orbax(folder: &Path) -> bool {
    let is_step = |folder: &Path| folder.join("_CHECKPOINT_METADATA").is_file();
    let mut inner = folder.read_dir().into_iter().flatten().flatten();
    is_step(folder) || folder.join("_METADATA").is_file() || inner.any(|entry| is_step(&entry.path()))
}

/// Has the Python package carry out an import or an export, and print its outcome. `what` says why it is needed.
pub fn delegate(what: &str, request: Json) -> Result<()> {
    let Some((python, arguments)) = crate::RELAUNCH.get().and_then(|relaunch| relaunch.split_first()) else {
        bail!("{what} needs Python; use the lastgood command that `pip install` gives");
    };
    let output = Command::new(python)
        .args(arguments)
        .arg("--delegated")
        .arg(request.to_string())
        .stdout(Stdio::inherit())
        .output();
    let output = output.with_context(|| format!("cannot start {}", python.display()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", said.trim().trim_start_matches("error: "));
    said.lines().for_each(|line| crate::output::note("warning", line.trim_start_matches("warning: ")));
    Ok(())
}
