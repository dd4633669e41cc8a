//! The simulated disk behind the seam. It notes the disk before each change, and fails when told to.
//!
//! Folders are also made on the real disk, for the lock and for sled, which do not use the seam.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::disk::{Naming, Node, Nodes, Write};
use crate::store::{File, FileSystem, Open, RunDir};

/// The syncs of the commit path, by what they make durable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sync {
    Pack,
    PacksFolder,
    Entry,
    Seal,
    NewJournal,
    NewFormat,
    RunFolder,
    ParentFolder,
}

pub struct Machine {
    pub nodes: Nodes,
    /// The disk as it was before each change since this was last taken.
    pub moments: Option<Vec<Nodes>>,
    /// After this many more changes, this many fail with this error.
    pub fault: Option<(usize, usize, Errno)>,
    pub skipped: Option<Sync>,
}

#[derive(Clone)]
pub struct Simulated(pub Arc<Mutex<Machine>>);

impl Simulated {
    pub fn new(nodes: Nodes) -> Self {
        Simulated(Arc::new(Mutex::new(Machine { nodes, moments: None, fault: None, skipped: None })))
    }

    pub fn noting_moments(self) -> Self {
        self.take_moments();
        self
    }

    pub fn take_moments(&self) -> Vec<Nodes> {
        self.0.lock().moments.replace(Vec::new()).unwrap_or_default()
    }

    pub fn dir(&self, name: &str) -> RunDir {
        let root = self.0.lock().nodes.base.join(name);
        RunDir::on(Arc::new(self.clone()), &root).unwrap()
    }
}

impl Machine {
    fn begin_change(&mut self) -> io::Result<()> {
        if let Some(moments) = &mut self.moments {
            moments.push(self.nodes.clone());
        }
        match &mut self.fault {
            Some((0, count @ 1.., errno)) => {
                *count -= 1;
                return Err((*errno).into());
            }
            Some((before @ 1.., ..)) => *before -= 1,
            _ => {}
        }
        Ok(())
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        let mut names = path.strip_prefix(&self.nodes.base).map_err(|_| ErrorKind::NotFound)?.iter();
        let found = names.try_fold(0, |node, name| self.nodes.all[node].folder.now.get(name.to_str()?).copied());
        found.ok_or_else(|| ErrorKind::NotFound.into())
    }

    /// Sets or removes names, all in the first one's folder.
    fn name(&mut self, names: &[(&Path, Option<usize>)]) -> io::Result<()> {
        let folder = self.find(names[0].0.parent().unwrap())?;
        self.begin_change()?;
        let names = names.iter().map(|(path, node)| (path.file_name().unwrap().to_str().unwrap().to_owned(), *node));
        self.nodes.all[folder].folder.change(Naming(names.collect()));
        Ok(())
    }

    fn link(&mut self, path: &Path, node: Option<usize>) -> io::Result<usize> {
        if self.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.nodes.all.push(Node::default());
        let node = node.unwrap_or(self.nodes.all.len() - 1);
        self.name(&[(path, Some(node))]).map(|()| node)
    }
}

impl FileSystem for Simulated {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn File>> {
        let mut machine = self.0.lock();
        if path.ends_with("db/head") && how == Open::Create {
            // sled made this folder.
            let _ = machine.link(path.parent().unwrap(), None);
        }
        let node = if how == Open::Create { machine.link(path, None)? } else { machine.find(path)? };
        let sync = match path.file_name().unwrap().to_str().unwrap() {
            "journal" => Sync::Entry,
            "journal.new" => Sync::NewJournal,
            "FORMAT.new" => Sync::NewFormat,
            _ => Sync::Pack,
        };
        Ok(Box::new(Opened { machine: self.0.clone(), node, sync: Mutex::new(sync) }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.0.lock().link(path, None)?;
        std::fs::create_dir_all(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.0.lock();
        let node = machine.find(path)?;
        let sync = match node {
            0 => Sync::ParentFolder,
            _ if path.ends_with("packs") => Sync::PacksFolder,
            _ => Sync::RunFolder,
        };
        machine.begin_change()?;
        if machine.skipped != Some(sync) {
            machine.nodes.all[node].folder.sync();
        }
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.0.lock();
        let node = machine.find(from)?;
        machine.name(&[(from, None), (to, Some(node))])
    }

    fn symlink(&self, _: &Path, _: &Path) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn read_link(&self, _: &Path) -> io::Result<std::path::PathBuf> {
        Err(ErrorKind::InvalidInput.into())
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.0.lock();
        let node = machine.find(from)?;
        machine.link(to, Some(node)).map(drop)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.0.lock();
        machine.find(path)?;
        machine.name(&[(path, None)])
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let machine = self.0.lock();
        let mut names: Vec<String> = machine.nodes.all[machine.find(path)?].folder.now.keys().cloned().collect();
        names.extend(path.join("lock").exists().then(|| "lock".into()));
        Ok(names)
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        let full = matches!(self.0.lock().fault, Some((0, 1.., Errno::NOSPC)));
        Ok(if full { 0 } else { u64::MAX })
    }
}

struct Opened {
    machine: Arc<Mutex<Machine>>,
    node: usize,
    /// What a sync would now be for.
    sync: Mutex<Sync>,
}

impl File for Opened {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let machine = self.machine.lock();
        let bytes = machine.nodes.all[self.node].file.now.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let (mut machine, mut sync) = (self.machine.lock(), self.sync.lock());
        if *sync == Sync::Entry && bytes.starts_with(b"\xf0sealed") {
            *sync = Sync::Seal;
        }
        let outcome = machine.begin_change();
        // A write that fails may have got half-way.
        let written = if outcome.is_ok() { bytes } else { &bytes[..bytes.len() / 2] };
        machine.nodes.all[self.node].file.change(Write::At(offset as usize, written.into()));
        outcome
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.machine.lock().nodes.all[self.node].file.now.len() as u64)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let mut machine = self.machine.lock();
        machine.begin_change()?;
        machine.nodes.all[self.node].file.change(Write::Len(len as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.machine.lock();
        let (outcome, skipped) = (machine.begin_change(), machine.skipped == Some(*self.sync.lock()));
        let file = &mut machine.nodes.all[self.node].file;
        match outcome {
            Err(_) => file.forget(),
            Ok(()) if skipped => {}
            Ok(()) => file.sync(),
        }
        outcome
    }

    fn set_direct(&self, _: bool) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
