//! Shows a bucket to a reader as a run's folder that has `FORMAT`, a journal and a note, all in memory, and no pack.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::bucket::{Bucket, CHANGES, wrap};
use super::{PATIENCE, note};
use crate::format::records::{MirrorHead, MirrorImage, MirrorNote};
use crate::store::{File, FileSystem, Format, Open, RunDir, read_only};
use crate::{Error, Result, threads};

/// A reader looks for a new head at most this often.
const FRESH: Duration = Duration::from_secs(1);
const SEGMENTS_AT_ONCE: usize = 16;

pub(crate) struct BucketFolder {
    bucket: Arc<Bucket>,
    root: PathBuf,
    follows: bool,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    head: Option<(u64, MirrorHead)>,
    /// The journal of an image, by its id.
    journal: Option<(u64, Pieces)>,
    /// When it last looked, and how many changes this process had heard of by then.
    looked: Option<(Instant, u64)>,
    failing_since: Option<Instant>,
}

/// A file in memory. Each piece has the id of its segment.
#[derive(Clone)]
struct Pieces(Vec<(Option<u64>, Arc<Vec<u8>>)>);

impl BucketFolder {
    /// A folder that shows the newest head.
    pub fn following(bucket: Arc<Bucket>) -> RunDir {
        Self::dir(bucket, true, Seen::default())
    }

    /// A folder that shows one head.
    pub fn fixed(bucket: Arc<Bucket>, head: MirrorHead) -> RunDir {
        Self::dir(bucket, false, Seen { head: Some((0, head)), ..Seen::default() })
    }

    fn dir(bucket: Arc<Bucket>, follows: bool, seen: Seen) -> RunDir {
        let (root, remote) = (PathBuf::from(bucket.url()), bucket.remote(false));
        let own = BucketFolder { bucket, root: root.clone(), follows, seen: Mutex::new(seen) };
        RunDir::named(Arc::new(own), root).with_remote(remote)
    }

    fn file(&self, name: &Path) -> Result<Option<Pieces>> {
        let is_journal = name == RunDir::JOURNAL;
        if !is_journal && name != RunDir::FORMAT && name != note::name(&self.bucket.url()).as_str() {
            return Ok(None);
        }
        let seen = &mut *self.seen.lock();
        self.refresh(seen)?;
        let Some((_, head @ MirrorHead { image: Some(image), .. })) = &seen.head else { return Ok(None) };
        let bytes = match name == RunDir::FORMAT {
            _ if is_journal => return Ok(seen.journal.as_ref().map(|(_, journal)| journal.clone())),
            true => Format { version: image.format, run: head.run }.text().into_bytes(),
            false => wrap(&MirrorNote {
                confirmed: Some((image.journal, image.amendment.is_empty())),
                confirmed_ms: head.written_ms,
                waiting_bytes: head.waiting_bytes,
                local_step: Some(head.local_step),
                ..MirrorNote::default()
            }),
        };
        Ok(Some(Pieces(vec![(None, Arc::new(bytes))])))
    }

    /// A reader that has seen the run carries on with that through a short failure.
    fn refresh(&self, seen: &mut Seen) -> Result<()> {
        let changes = CHANGES.load(SeqCst);
        if seen.looked.is_some_and(|(time, known)| !self.follows || (time.elapsed() < FRESH && known == changes)) {
            return Ok(());
        }
        match self.look(seen) {
            Ok(()) => seen.failing_since = None,
            Err(Error::Mirror { refused: false, .. })
                if seen.looked.is_some()
                    && seen.failing_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE => {}
            Err(error) => return Err(error),
        }
        seen.looked = Some((Instant::now(), changes));
        Ok(())
    }

    fn look(&self, seen: &mut Seen) -> Result<()> {
        let newest =
            |known: &Option<_>| if self.follows { self.bucket.newer_than(known.as_ref()) } else { Ok(known.clone()) };
        let mut head = newest(&seen.head)?;
        while let Some((_, MirrorHead { image: Some(image), .. })) = &head
            && seen.journal.as_ref().is_none_or(|(id, _)| *id != image.id)
        {
            match self.download(image, seen.journal.as_ref().map_or(&[], |(_, pieces)| &pieces.0)) {
                Ok(journal) => seen.journal = Some((image.id, journal)),
                // Its writer may have published another image, and deleted a segment of this one.
                Err(error @ Error::Damaged { .. }) => {
                    head = Some(newest(&head)?).filter(|new| *new != head).ok_or(error)?
                }
                Err(error) => return Err(error),
            }
        }
        seen.head = head;
        Ok(())
    }

    fn download(&self, image: &MirrorImage, held: &[(Option<u64>, Arc<Vec<u8>>)]) -> Result<Pieces> {
        let held = |id| held.iter().find(|(own, _)| *own == Some(id)).map(|(_, bytes)| bytes.clone());
        let mut pieces =
            Vec::from_iter(image.segments.iter().map(|&(id, ..)| (Some(id), held(id).unwrap_or_default())));
        let wanted = Vec::from_iter(pieces.iter_mut().zip(&image.segments).filter(|((_, bytes), _)| bytes.is_empty()));
        threads::spread(wanted.len().min(SEGMENTS_AT_ONCE), wanted.into_iter(), |mut wanted| {
            (&mut wanted)
                .try_for_each(|((_, bytes), segment)| self.bucket.segment(segment).map(|it| *bytes = it.into()))
        })?;
        pieces.push((None, image.amendment.clone().into()));
        Ok(Pieces(pieces))
    }
}

impl FileSystem for BucketFolder {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn File>> {
        if how != Open::Read {
            return read_only();
        }
        let file = self.file(path.strip_prefix(&self.root).unwrap_or(path)).map_err(io::Error::other)?;
        Ok(Box::new(file.ok_or(io::ErrorKind::NotFound)?))
    }

    fn read_link(&self, _: &Path) -> io::Result<PathBuf> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn list(&self, _: &Path) -> io::Result<Vec<String>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(0)
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn symlink(&self, _: &Path, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn hard_link(&self, _: &Path, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        read_only()
    }
}

impl File for Pieces {
    fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        for (_, bytes) in &self.0 {
            let rest = bytes.get(offset as usize..).unwrap_or_default();
            offset = offset.saturating_sub(bytes.len() as u64);
            io::Write::write(&mut buffer, rest)?;
        }
        if buffer.is_empty() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.0.iter().map(|(_, bytes)| bytes.len() as u64).sum())
    }
}
