//! `lastgood completions`

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Outcome;
use crate::{Cli, output};

/// Print the script that completes commands and options in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lastgood completions bash > ~/.local/share/bash-completion/completions/lastgood
  lastgood completions fish > ~/.config/fish/completions/lastgood.fish")]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: Args) -> Result<Outcome> {
    // The generator panics if a write fails, as it does on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "lastgood", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end())?;
    Ok(Outcome::Fine)
}
