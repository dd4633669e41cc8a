//! The `lastgood` program.

use std::process::ExitCode;

fn main() -> ExitCode {
    lastgood_cli::main(None, std::env::args_os()).into()
}
