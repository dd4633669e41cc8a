//! A file system in memory that knows what has been synced, and so what a power cut may leave.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use fastrand::Rng;

const SECTOR_BYTES: usize = 512;

/// Contents, as they are now and as they are on the disk, with the changes between the two.
#[derive(Clone)]
pub struct Tracked<T, C> {
    pub now: Arc<T>,
    durable: Arc<T>,
    unsynced: Vec<C>,
}

pub trait Change<T>: Clone {
    fn apply(&self, to: &mut T);
    /// Applies what of it a power cut lets through.
    fn tear(&self, to: &mut T, rng: &mut Rng);
}

impl<T: Clone, C: Change<T>> Tracked<T, C> {
    pub fn change(&mut self, change: C) {
        change.apply(Arc::make_mut(&mut self.now));
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(Arc::make_mut(&mut self.durable)));
    }

    /// As Linux does after a failed sync: the changes stay visible, and never reach the disk.
    pub fn forget(&mut self) {
        self.unsynced.clear();
    }

    fn after(&self, cut: Cut, rng: &mut Rng) -> Self {
        let mut left = if cut == Cut::Kill { self.now.clone() } else { self.durable.clone() };
        for change in self.unsynced.iter().filter(|_| cut == Cut::Torn) {
            change.tear(Arc::make_mut(&mut left), rng);
        }
        Tracked { now: left.clone(), durable: left, unsynced: Vec::new() }
    }
}

#[derive(Clone)]
pub enum Write {
    At(usize, Arc<[u8]>),
    Len(usize),
}

impl Change<Vec<u8>> for Write {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Write::At(offset, bytes) => {
                file.resize(file.len().max(offset + bytes.len()), 0);
                file[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
            Write::Len(len) => file.resize(*len, 0),
        }
    }

    fn tear(&self, file: &mut Vec<u8>, rng: &mut Rng) {
        match (self, rng.u8(..3)) {
            (_, 0) => {}
            (Write::At(offset, bytes), 1) => {
                // The new length may arrive without the data.
                if rng.bool() {
                    file.resize(file.len().max(offset + bytes.len()), 0);
                }
                let piece = rng.usize(1..=SECTOR_BYTES);
                for (index, part) in bytes.chunks(piece).enumerate().filter(|_| rng.bool()) {
                    Write::At(offset + index * piece, part.into()).apply(file);
                }
            }
            _ => self.apply(file),
        }
    }
}

/// Names that are set or removed together.
#[derive(Clone)]
pub struct Naming(pub Vec<(String, Option<usize>)>);

impl Change<BTreeMap<String, usize>> for Naming {
    fn apply(&self, folder: &mut BTreeMap<String, usize>) {
        for (name, node) in &self.0 {
            match node {
                Some(node) => folder.insert(name.clone(), *node),
                None => folder.remove(name),
            };
        }
    }

    fn tear(&self, folder: &mut BTreeMap<String, usize>, rng: &mut Rng) {
        if rng.bool() {
            self.apply(folder);
        }
    }
}

/// A file or a folder; the other part stays empty.
#[derive(Clone)]
pub struct Node {
    pub file: Tracked<Vec<u8>, Write>,
    pub folder: Tracked<BTreeMap<String, usize>, Naming>,
}

impl Default for Node {
    fn default() -> Self {
        Node {
            file: Tracked { now: Arc::default(), durable: Arc::default(), unsynced: Vec::new() },
            folder: Tracked { now: Arc::default(), durable: Arc::default(), unsynced: Vec::new() },
        }
    }
}

/// What becomes of unsynced changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// Only the process dies, so all survive.
    Kill,
    Lost,
    /// Any of them, in part or whole, without those before it.
    Torn,
}

impl Cut {
    pub fn any(rng: &mut Rng) -> Self {
        [Cut::Kill, Cut::Lost, Cut::Torn, Cut::Torn][rng.usize(..4)]
    }
}

/// Node 0 is the folder `base`.
#[derive(Clone)]
pub struct Nodes {
    pub base: PathBuf,
    pub all: Vec<Node>,
}

impl Nodes {
    pub fn after(&self, cut: Cut, base: PathBuf, rng: &mut Rng) -> Nodes {
        let all =
            self.all.iter().map(|node| Node { file: node.file.after(cut, rng), folder: node.folder.after(cut, rng) });
        Nodes { base, all: all.collect() }
    }
}
