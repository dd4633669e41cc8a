//! `inbox/`: one small file for each command on its way from a debugger to the trainer.

use crate::Result;
use crate::debugger::Command;
use crate::error::IoContext;
use crate::format::codec::{self, Record};
use crate::format::{now_ms, random_id, records};
use crate::store::{Open, RunDir};

const MAX_BYTES: u64 = 1 << 20;

/// Leaves a command for the writer `pid`, and returns the number that its reply will carry.
pub(crate) fn send(dir: &RunDir, pid: u32, command: Command) -> Result<u64> {
    let (number, bytes) = (random_id(), codec::encode(&command.into_record()));
    let name = format!("{}/{:020}.{pid}.{number}.command", RunDir::INBOX, now_ms());
    dir.replace(&name, |file, path| file.write_at(&bytes, 0).doing("write", path))?;
    Ok(number)
}

pub(crate) fn is_empty(dir: &RunDir) -> bool {
    names(dir).is_empty()
}

/// Removes the waiting commands, and returns the readable ones that are for this process, oldest first.
pub(crate) fn take(dir: &RunDir) -> Vec<(u64, Command)> {
    let read = |name: String| {
        let path = dir.path(RunDir::INBOX).join(&name);
        let file = dir.fs.open(&path, Open::Read);
        dir.fs.remove(&path).ok()?;
        let file = file.ok()?;
        let mut bytes = codec::zeroed(file.len().ok().filter(|&len| len <= MAX_BYTES)? as usize);
        file.read_at(&mut bytes, 0).ok()?;
        let mut fields = name.split('.').skip(1).map(|field| field.parse::<u64>().ok());
        // A debugger in another pid namespace sees the writer as 0.
        fields.next()?.filter(|&pid| pid == 0 || pid == u64::from(std::process::id()))?;
        Some((fields.next()??, Command::from_record(Record::<records::Command>::new(bytes)?.owned())?))
    };
    names(dir).into_iter().filter_map(read).collect()
}

fn names(dir: &RunDir) -> Vec<String> {
    let mut names = dir.fs.list(&dir.path(RunDir::INBOX)).unwrap_or_default();
    names.retain(|name| name.ends_with(".command"));
    names.sort();
    names
}
