//! The `FORMAT` file, which makes a folder a run.

use std::io;

use super::dir::RunDir;
use super::seam::Open;
use crate::error::IoContext;
use crate::store::journal;
use crate::{Error, Result};

const MAX_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Format {
    pub version: u32,
    pub run: u64,
}

impl Format {
    /// Reads the file, or finds that a run could be created here.
    pub fn read(dir: &RunDir, supported: u32) -> Result<Option<Format>> {
        let path = dir.path(RunDir::FORMAT);
        let file = match dir.fs.open(&path, Open::Read) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return check_vacant(dir).map(|()| None),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                return Err(Error::NotARun { path: dir.root.clone() });
            }
            other => other.doing("open", &path)?,
        };
        let mut bytes = vec![0; file.len().doing("read", &path)?.min(MAX_BYTES) as usize];
        file.read_at(&mut bytes, 0).doing("read", &path)?;
        let text = String::from_utf8_lossy(&bytes);
        let field = |prefix| text.lines().find_map(|line| line.strip_prefix(prefix));
        // A newer format may have changed everything but the line with its number.
        let version = field("lastgood format ").and_then(|number| number.parse().ok());
        if let Some(found) = version.filter(|&found| found > supported) {
            return Err(Error::NewerFormat { path: dir.root.clone(), found, supported });
        }
        match (version, field("run ").and_then(|id| u64::from_str_radix(id, 16).ok())) {
            (Some(version @ 1..), Some(run)) => Ok(Some(Format { version, run })),
            _ => Err(Error::damaged(path, "it does not give a format and a run id")),
        }
    }

    /// What the journal's header says the file should hold.
    pub fn of_journal(dir: &RunDir) -> Option<Format> {
        journal::header(dir).map(|header| Format { version: header.format, run: header.run })
    }

    pub fn text(&self) -> String {
        format!("lastgood format {}\nrun {:016x}\n", self.version, self.run)
    }

    pub fn write(&self, dir: &RunDir) -> Result<()> {
        dir.replace(RunDir::FORMAT, |file, path| file.write_at(self.text().as_bytes(), 0).doing("write", path))?;
        dir.sync_dir(&dir.root)
    }
}

/// Accepts a missing or empty folder, or what a killed creation left: its lock comes first.
fn check_vacant(dir: &RunDir) -> Result<()> {
    const HARMLESS: [&str; 2] = ["lost+found", ".DS_Store"];
    const OURS: [&str; 6] = [RunDir::LOCK, RunDir::FORMAT, RunDir::JOURNAL, RunDir::DB, RunDir::PACKS, RunDir::INBOX];
    let mut names = match dir.fs.list(&dir.root) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        other => other.doing("list", &dir.root)?,
    };
    names.retain(|name| !HARMLESS.contains(&name.as_str()));
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    // A creation writes `FORMAT` before any entry or pack, so starting afresh here would destroy a run.
    if !has(RunDir::FORMAT) && (journal::has_entries(dir) || (has(RunDir::LOCK) && !dir.pack_ids().is_empty())) {
        return Err(Error::damaged(dir.path(RunDir::FORMAT), "it is missing"));
    }
    let half_created = has(RunDir::LOCK) && names.iter().all(|name| OURS.contains(&name.trim_end_matches(".new")));
    if names.is_empty() || half_created { Ok(()) } else { Err(Error::NotARun { path: dir.root.clone() }) }
}
