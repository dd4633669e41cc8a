//! `lastgood ls`

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lastgood::{Error, ErrorKind, Summary};

use super::Outcome;
use crate::output::json::{self, json};
use crate::output::table::Table;
use crate::output::{self, text};

/// List the runs under a folder
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood ls runs")]
pub struct Args {
    /// The folder to search, at any depth
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

type Found = (PathBuf, lastgood::Result<Summary>);

pub fn run(args: Args) -> Result<Outcome> {
    let runs = find(&args.dir)?;
    if args.json {
        let describe = |(path, summary): &Found| match summary {
            Ok(summary) => json::summary(path, summary),
            Err(error) => json!({ "path": path.to_string_lossy(), "status": fault(error), "error": error.to_string() }),
        };
        json::print(&json!({ "runs": runs.iter().map(describe).collect::<Vec<_>>() }))?;
    } else if runs.is_empty() {
        output::print(format_args!("There are no runs under {}.", text::escape(args.dir.display())))?;
    } else {
        let header = ["RUN", "STATUS", ">STEP", ">CHECKPOINT", ">ATTEMPT", "UPDATED"];
        output::print(Table::new(&header, runs.iter().map(row)))?;
        for error in runs.iter().filter_map(|(_, summary)| summary.as_ref().err()) {
            output::note("warning", error);
        }
    }
    Ok(Outcome::fine_if(runs.iter().all(|(_, summary)| summary.is_ok())))
}

/// Walks the folders in order of name. It enters no run, and no folder twice, since links can form loops.
fn find(root: &Path) -> Result<Vec<Found>> {
    let (mut runs, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.canonicalize().is_ok_and(|real| !seen.insert(real)) {
            continue;
        }
        match Summary::read(&path) {
            Err(error @ Error::NotFound { .. }) if path == root => return Err(error.into()),
            // Removed since its parent was listed.
            Err(Error::NotFound { .. }) => {}
            Err(Error::NotARun { .. } | Error::Io { .. }) if !path.join("FORMAT").is_file() => match folders(&path) {
                Ok(folders) => pending.extend(folders.into_iter().rev()),
                Err(error) if path == root => return Err(error),
                Err(error) => output::note("warning", format_args!("{error:#}")),
            },
            summary => runs.push((path, summary)),
        }
    }
    Ok(runs)
}

fn folders(parent: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(parent).with_context(|| format!("cannot list {}", parent.display()))?;
    let mut folders: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    folders.retain(|path| !is_unfinished_fork(path));
    folders.sort();
    Ok(folders)
}

fn is_unfinished_fork(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') && name.ends_with(".forking")
}

fn row((path, summary): &Found) -> [String; 6] {
    let name = path.strip_prefix(".").ok().filter(|rest| rest != &"").unwrap_or(path).display().to_string();
    match summary {
        Ok(summary) => [
            name,
            text::status(summary.status),
            summary.step.to_string(),
            text::or_dash(summary.checkpoint),
            summary.attempt.to_string(),
            text::time(summary.updated),
        ],
        Err(error) => [&name, fault(error), "-", "-", "-", "-"].map(String::from),
    }
}

fn fault(error: &Error) -> &'static str {
    if error.kind() == ErrorKind::Damage { "damaged" } else { "unreadable" }
}
