//! The journal, for a rank that does not see rank 0's folder. It keeps a copy in memory.
//!
//! The journal grows with the number of ranks. So the copy is only brought up to date while the rank is reading the run.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rkyv::{Archive, Deserialize, Serialize};

use super::link::Pulse;
use super::topics::{Answers, Reports};
use super::transport::{decode, encode};
use crate::format::records::Head;
use crate::store::journal::Reader;
use crate::store::{Database, File, FileSystem, Open, RunDir};
use crate::wait::POLL;
use crate::{Error, Result};

/// After a read, the copy follows the journal for this long, so that the next read need not wait.
const FOLLOWS_FOR: Duration = Duration::from_secs(10);

/// Bytes of a journal, up to `head`.
#[derive(Archive, Serialize, Deserialize)]
pub(crate) struct Tail {
    head: Head,
    start: u64,
    bytes: Vec<u8>,
}

/// The number of the journal's last entry, and what a copy that has asked for it lacks.
type News = (u64, Option<Tail>);

/// Rank 0's end.
pub(crate) struct JournalSource(pub Arc<Database>);

impl JournalSource {
    /// What a [`JournalCopy`] starts from.
    pub fn whole(&self) -> Result<Vec<u8>> {
        for _ in 0..100 {
            match self.after(None)? {
                Some(tail) => return Ok(encode(&tail)),
                None => std::thread::sleep(POLL),
            }
        }
        Err(Error::Displaced { path: self.0.root().to_owned() })
    }

    /// `None` while the journal is starting a new generation.
    fn after(&self, known: Option<Head>) -> Result<Option<Tail>> {
        let (head, mut reader) = (self.0.head()?, Reader::open(self.0.dir(), self.0.run_id())?);
        let start = known.filter(|it| it.generation == head.generation).map_or(0, |it| it.end.min(head.end));
        reader.seek(&head)?.then(|| Ok(Tail { head, start, bytes: reader.copy(start..head.end)? })).transpose()
    }
}

impl Answers for JournalSource {
    type Report = Option<Head>;
    type Answer = News;

    fn answer(&self, _: u32, known: Option<Head>) -> News {
        let last = self.0.head().map_or(0, |head| head.sequence);
        // After a failure, the copy asks again.
        (last, known.filter(|known| known.sequence < last).and_then(|known| self.after(Some(known)).ok()?))
    }
}

/// A follower's end. As a file system, it is the rank's own, with this copy in the journal's place.
pub(crate) struct JournalCopy {
    disk: RunDir,
    pulse: Arc<Pulse>,
    state: Mutex<State>,
}

struct State {
    head: Head,
    /// A new generation gets new bytes, so that those of an open file only grow.
    bytes: Arc<RwLock<Vec<u8>>>,
    /// The last entry that rank 0 is known to have written.
    last: u64,
    wanted: Instant,
}

impl JournalCopy {
    /// `whole` is from [`JournalSource::whole`].
    pub fn new(disk: RunDir, pulse: Arc<Pulse>, whole: &[u8]) -> Result<Arc<Self>> {
        let Tail { head, bytes, .. } = decode(whole)?;
        let state = State { head, bytes: Arc::new(bytes.into()), last: head.sequence, wanted: Instant::now() };
        Ok(Arc::new(JournalCopy { disk, pulse, state: Mutex::new(state) }))
    }

    pub fn dir(self: &Arc<Self>) -> RunDir {
        RunDir::named(self.clone(), self.disk.root.clone()).with_remote(self.disk.remote.clone())
    }

    fn current(&self) -> Result<Opened> {
        let last = self.state.lock().last;
        self.pulse.wait(|| {
            let state = &mut *self.state.lock();
            state.wanted = Instant::now();
            (state.head.sequence >= last).then(|| Ok(Opened { bytes: state.bytes.clone(), len: state.head.end }))
        })
    }
}

impl Reports for JournalCopy {
    type Report = Option<Head>;
    type Answer = News;

    fn report(&self) -> Result<Option<Head>> {
        let state = self.state.lock();
        Ok((state.wanted.elapsed() < FOLLOWS_FOR).then_some(state.head))
    }

    fn hear(&self, (last, tail): News) {
        let state = &mut *self.state.lock();
        state.last = state.last.max(last);
        let Some(Tail { head, start, bytes }) = tail.filter(|it| it.head.sequence > state.head.sequence) else {
            return;
        };
        if start == 0 {
            (state.head, state.bytes) = (head, Arc::new(bytes.into()));
        } else if head.generation == state.head.generation
            && let Some(new) = state.head.end.checked_sub(start).and_then(|held| bytes.get(held as usize..))
        {
            state.bytes.write().extend(new);
            state.head = head;
        }
    }
}

macro_rules! on_the_disk {
    ($($name:ident($($argument:ident),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($argument: &Path),*) -> io::Result<$result> {
            self.disk.fs.$name($($argument),*)
        }
    )*};
}

impl FileSystem for JournalCopy {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn File>> {
        match path.strip_prefix(&self.disk.root) {
            Ok(name) if name == RunDir::JOURNAL => Ok(Box::new(self.current().map_err(io::Error::other)?)),
            // What is there belongs to the folder's own journal.
            Ok(name) if name.starts_with(RunDir::DB) => Err(io::ErrorKind::NotFound.into()),
            _ => self.disk.fs.open(path, how),
        }
    }

    on_the_disk! {
        create_dir(path) -> ();
        sync_dir(path) -> ();
        rename(from, to) -> ();
        symlink(target, link) -> ();
        read_link(link) -> PathBuf;
        hard_link(from, to) -> ();
        remove(path) -> ();
        list(path) -> Vec<String>;
        free_bytes(path) -> u64;
    }
}

struct Opened {
    bytes: Arc<RwLock<Vec<u8>>>,
    len: u64,
}

impl File for Opened {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.bytes.read().get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.len)
    }
}
