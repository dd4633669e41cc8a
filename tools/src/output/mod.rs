//! Printing and formatting that the commands share.

pub mod debugger;
pub mod json;
pub mod media;
pub mod overview;
pub mod plot;
pub mod progress;
pub mod record;
pub mod replay;
pub mod rollbacks;
pub mod table;
pub mod tensor;
pub mod text;

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use lastgood::Run;
use lastgood::pages::Dataset;

/// One report, both as text and as JSON.
pub struct Answer {
    pub text: String,
    pub json: json::Json,
}

/// Prints a line to standard output, and returns false if the reader has closed the pipe.
///
/// A closed pipe is not an error, so that `verify | head` keeps the exit status of its finding.
pub fn print(line: impl Display) -> Result<bool> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match writeln!(out, "{line}").and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        other => other.map(|()| true).context("cannot write the output"),
    }
}

/// Prints a labelled message to standard error.
pub fn note(label: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{label}: {}", text::escape(message));
}

/// Prints the warnings that the run has collected.
pub fn warnings(run: &Run) {
    for warning in run.take_warnings() {
        note("warning", warning);
    }
}

/// The stored size of a data set's pages.
pub fn dataset_bytes(dataset: &Dataset) -> u64 {
    dataset.page_infos().iter().map(|page| page.bytes).sum()
}
