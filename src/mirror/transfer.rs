//! Copies a whole run to a bucket or from one, and forks into one.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::address::Address;
use super::attach::{Claim, Standing, adopt, check_idle, common_run, run_in, standing};
use super::bucket::Bucket;
use super::bucket_folder::BucketFolder;
use super::lease::Lease;
use super::note::Note;
use super::uploader::{Progress, Settings, Uploader};
use crate::error::IoContext;
use crate::format::records::{Extent, MirrorHead};
use crate::lifecycle::Fork;
use crate::store::journal::Reader;
use crate::store::{Origin, PackReader, Remote, RunDir, Store, WriterLock};
use crate::{Error, Result, migrations};

/// A live source can remove a pack while it is being copied, and the copy then starts from its newer state.
const TRIES: usize = 8;

/// What [`Run::push`](crate::Run::push) or [`Run::pull`](crate::Run::pull) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// The step of the newest checkpoint in the copy.
    pub checkpoint: Option<u64>,
    /// The bytes of packs that were copied.
    pub bytes: u64,
}

/// Uploads what the bucket lacks of a folder's run, which may be live.
pub(crate) fn push(path: &Path, url: &Path, progress: Progress<'_>) -> Result<Transfer> {
    let (bucket, dir) = (Bucket::at(Address::required(url)?), super::attach::with_origin(RunDir::new(path)?));
    let (store, note) = (migrations::open_reader(dir.clone())?, Note::read(&dir, &bucket.url()));
    // Its trainer may be the one that is writing the bucket.
    let known = if WriterLock::holder(&dir).is_some() { Note::blank(&dir, &bucket.url()) } else { note.clone() };
    let run = store.db.run_id();
    let (lease, _) = Lease::claim(&bucket, bucket.newest()?, false, |head| {
        common_run(&dir, Some(run), &bucket, head)?;
        check_idle(&bucket, head, &known)?;
        let Some(image) = head.and_then(|head| head.image.as_ref()) else { return Ok(run) };
        let mut journal = Reader::open(&dir, run)?;
        // A folder that cannot be written has no note, and then only its journal can vouch for it.
        if journal.seek(&image.journal)?
            || (note.record.images.contains(&image.id) && journal.may_continue(&image.journal)?)
        {
            return Ok(run);
        }
        Err(Error::Invalid(format!(
            "{} has history that {} lacks; pull it, or push to a new address",
            bucket.url(),
            dir.root.display()
        )))
    })?;
    upload(store, Claim::new(lease, note, false), None, progress)
}

fn upload(
    store: Arc<Store>,
    claim: Claim,
    parent: Option<(RunDir, Option<Address>)>,
    progress: Progress<'_>,
) -> Result<Transfer> {
    let uploader = Uploader::new(store, claim, Settings { whole: true, parent, ..Settings::default() });
    let gauge = uploader.gauge.clone();
    uploader.complete(progress).map(|bytes| Transfer { checkpoint: gauge.note.lock().checkpoint(), bytes })
}

/// Downloads what a folder lacks of a bucket's run, which may be live. It changes nothing in the bucket.
pub(crate) fn pull(url: &Path, path: &Path, progress: Progress<'_>) -> Result<Transfer> {
    let (bucket, dir) = (Bucket::at(Address::required(url)?), RunDir::new(path)?);
    let newest = || match bucket.newest()? {
        Some((_, head)) if head.image.is_some() => Ok(head),
        _ => Err(Error::NotFound { path: bucket.url().into() }),
    };
    let (mut head, _lock, bytes) = (newest()?, migrations::lock(&dir)?, AtomicU64::new(0));
    for tries in 1.. {
        match pull_head(&bucket, &head, &dir, (&bytes, progress)) {
            Err(error @ Error::Damaged { .. }) if tries < TRIES => {
                head = Some(newest()?).filter(|new| new.image != head.image).ok_or(error)?;
            }
            Err(error) => return Err(error),
            Ok(()) => break,
        }
    }
    let store = migrations::open_reader(dir.clone())?;
    let named = HashSet::<u64>::from_iter(store.db.read(|view| view.packs())?.into_iter().map(|(id, _)| id));
    dir.pack_ids().into_iter().filter(|id| !named.contains(id)).for_each(|id| dir.discard_pack(id));
    Ok(Transfer { checkpoint: store.db.summary()?.checkpoint, bytes: bytes.into_inner() })
}

/// The journal comes after the packs, so a kill leaves the folder's run as it was.
fn pull_head(
    bucket: &Arc<Bucket>,
    head: &MirrorHead,
    dir: &RunDir,
    (bytes, progress): (&AtomicU64, Progress<'_>),
) -> Result<()> {
    let Some(image) = &head.image else { return Ok(()) };
    common_run(dir, run_in(dir)?, bucket, Some(head))?;
    migrations::create(dir, head.run)?;
    let (mirrored, mut note) = (BucketFolder::fixed(bucket.clone(), head.clone()), Note::read(dir, &bucket.url()));
    let standing = standing(dir, &note, &mirrored, (head.run, image))?;
    if standing == Standing::Diverged {
        let (url, root) = (bucket.url(), dir.root.display());
        return Err(Error::Invalid(format!(
            "{root} has history that {url} lacks, or is damaged; pull into a new folder"
        )));
    }
    let source = if standing == Standing::Ahead { dir } else { &mirrored };
    let packs = migrations::open_reader(source.clone())?.db.read(|view| view.packs())?;
    let is_here = |(id, len): &(u64, u64)| dir.pack(*id).metadata().is_ok_and(|file| file.len() >= *len);
    let missing = Vec::from_iter(packs.iter().map(|(id, pack)| (*id, pack.len)).filter(|pack| !is_here(pack)));
    let total = bytes.load(SeqCst) + missing.iter().map(|(_, len)| len).sum::<u64>();
    dir.create_dirs(&dir.path(RunDir::PACKS))?;
    dir.download_packs(&mirrored, &missing, &|more| progress(bytes.fetch_add(more, SeqCst) + more, total))?;
    dir.sync_dir(&dir.path(RunDir::PACKS))?;
    if standing == Standing::Behind {
        adopt(dir, &mut note, &mirrored, (head.run, image))?;
        note.write();
    }
    Ok(())
}

/// Makes a fork at a vacant address. Its rows are built in a temporary folder, and its packs never pass through that.
pub(crate) fn fork(fork: &Fork<'_>, address: Address) -> Result<u64> {
    let (bucket, parent) = (Bucket::at(address), fork.parent.db.dir());
    let check_vacant = |head: Option<&MirrorHead>| match head {
        Some(head) if head.image.is_some() || head.alive_since().is_some() => {
            Err(Error::Invalid(format!("cannot fork into {}: it holds a run already", bucket.url())))
        }
        _ => Ok(()),
    };
    let mirror = parent.remote.as_ref().and_then(|remote| Address::parse(remote.url.as_ref()).ok()?);
    fork.parent.db.flush()?;
    let attempt = || {
        let newest = bucket.newest()?;
        check_vacant(newest.as_ref().map(|(_, head)| head))?;
        let folder = tempfile::tempdir().doing("create a folder in", &std::env::temp_dir())?;
        let remote = Remote::new(Arc::new(Parent(parent.clone())), bucket.url(), false);
        let draft = RunDir::new(&folder.path().join("fork"))?.with_remote(Some(remote));
        let step = Fork { sharing: None, ..*fork }.build(&draft)?;
        let store = migrations::open_reader(draft.clone())?;
        let (lease, _) = Lease::claim(&bucket, newest, false, |head| check_vacant(head).map(|()| store.db.run_id()))?;
        let claim = Claim::new(lease, Note::blank(&draft, &bucket.url()), false);
        upload(store, claim, Some((parent.clone(), mirror.clone())), &|_, _| ()).map(|_| step)
    };
    let mut tries = 1;
    loop {
        match (fork.parent.db.head()?, attempt()) {
            (before, Err(Error::Damaged { .. })) if tries < TRIES && fork.parent.db.head()? != before => tries += 1,
            (_, outcome) => return outcome,
        }
    }
}

/// Lets a fork's draft read its parent's packs, wherever those are.
struct Parent(RunDir);

impl Origin for Parent {
    fn fetch(&self, pack: u64, range: Range<u64>) -> Result<Vec<u8>> {
        let end = match (&self.0.remote, self.0.pack(pack).metadata()) {
            (_, Ok(file)) => range.end.min(file.len()),
            (Some(remote), _) => return remote.origin.fetch(pack, range),
            (None, _) => 0,
        };
        let mut bytes = vec![0; end.saturating_sub(range.start) as usize];
        let extent = Extent::Packed { pack, offset: range.start, len: bytes.len() as u64 };
        PackReader::new(&self.0).fill(&extent, &mut bytes).map(|()| bytes)
    }

    fn name(&self, pack: u64, offset: u64) -> PathBuf {
        let remote = self.0.remote.as_ref().filter(|_| self.0.is_remote(pack));
        remote.map_or_else(|| self.0.pack(pack), |remote| remote.origin.name(pack, offset))
    }
}
