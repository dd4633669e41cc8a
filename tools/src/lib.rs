//! The `lastgood` command, as a library, so that the Python package can run it too.
//!
//! **This interface is unstable**: any release may change it. Use the `lastgood` crate, or run the command.

mod choice;
mod commands;
mod demo;
mod detach;
mod location;
mod output;
mod search;
mod standing;
mod ui;

use std::ffi::OsString;

use clap::Parser;

use commands::{Command, Outcome};
pub use output::progress::with_transfer_progress;
pub use search::standings;
pub use standing::{Standing, fault_json};

const FINE: u8 = 0;
const FINDING: u8 = 1;
const ERROR: u8 = 2;

/// Inspect, verify and debug training runs
#[derive(Parser)]
#[command(name = "lastgood", bin_name = "lastgood", version, max_term_width = 100)]
#[command(after_help = "Exit status: 0 for fine, 1 for a finding (such as damage), 2 for an error.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// The program and leading arguments that start the command again. It is unset if this executable alone does that.
static RELAUNCH: std::sync::OnceLock<Vec<OsString>> = std::sync::OnceLock::new();

/// Runs a command line, which starts with the program's name, and returns the exit status.
///
/// Inside an interpreter, `relaunch` is the command line that starts the command again.
pub fn main(relaunch: Option<Vec<OsString>>, args: impl IntoIterator<Item = OsString>) -> u8 {
    if let Some(relaunch) = relaunch {
        let _ = RELAUNCH.set(relaunch);
    }
    let cli = match Cli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(message) => {
            let _ = message.print();
            return if message.use_stderr() { ERROR } else { FINE };
        }
    };
    match cli.command.run() {
        Ok(Outcome::Fine) => FINE,
        Ok(Outcome::Finding) => FINDING,
        Err(error) => {
            output::note("error", format_args!("{error:#}"));
            ERROR
        }
    }
}
