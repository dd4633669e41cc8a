//! Ties a folder to a bucket: claims the bucket, and settles whose history the run goes on with.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::address::Address;
use super::bucket::{Bucket, PART_BYTES};
use super::bucket_folder::BucketFolder;
use super::inventory::Inventory;
use super::lease::Lease;
use super::note::{self, Note};
use crate::error::IoContext;
use crate::format::records::{Head, MirrorHead, MirrorImage, MirrorNote, PackContent, Summary};
use crate::format::{now_ms, random_id};
use crate::store::journal::{Reader, write_generation};
use crate::store::{Format, Open, RunDir, WriterLock};
use crate::{Error, ErrorKind, FORMAT_VERSION, Result, Warning, migrations};

const SET_ASIDE: &str = "set-aside";

/// The folder that a writer works in, and its mirror.
#[derive(Clone)]
pub(crate) struct Destination {
    pub dir: RunDir,
    pub bucket: Option<Arc<Bucket>>,
    /// Whether the user has named only the bucket.
    pub is_cache: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// It takes the bucket from any other writer.
    Training,
    /// It needs a run that is not being trained.
    Upkeep,
}

/// A folder that has been locked.
pub(crate) struct Held<'a> {
    pub destination: &'a Destination,
    pub purpose: Purpose,
    lock: WriterLock,
    newest: Option<(u64, MirrorHead)>,
}

/// A bucket that has been claimed for a folder, which is at least as far as the bucket, on the same history.
pub(crate) struct Claim {
    pub(super) lease: Lease,
    pub(super) note: Note,
}

/// How a folder's history stands to a bucket's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    /// It is as far or further.
    Ahead,
    /// It has nothing that the bucket has not had.
    Behind,
    Diverged,
}

impl From<RunDir> for Destination {
    fn from(dir: RunDir) -> Self {
        Destination { dir, bucket: None, is_cache: false }
    }
}

impl Destination {
    pub fn new(path: &Path, mirror: Option<&Path>) -> Result<Self> {
        let (own, mirror) = (Address::parse(path)?, mirror.map(Address::required).transpose()?);
        if let (Some(own), Some(mirror)) = (&own, &mirror) {
            return Err(Error::Invalid(format!(
                "{own} is a URL already; give a local folder with the mirror {mirror}"
            )));
        }
        let (is_cache, bucket) = (own.is_some(), own.or(mirror).map(Bucket::at));
        let Some(bucket) = bucket else { return Ok(with_origin(RunDir::new(path)?).into()) };
        let folder = if is_cache { bucket.cache_folder()? } else { path.to_owned() };
        Ok(Destination { is_cache, ..Self::mirrored(RunDir::new(&folder)?, bucket) })
    }

    pub fn mirrored(dir: RunDir, bucket: Arc<Bucket>) -> Self {
        Destination { dir: dir.with_remote(bucket.remote(true)), bucket: Some(bucket), is_cache: false }
    }

    /// Locks the folder.
    pub fn hold(&self, purpose: Purpose) -> Result<Held<'_>> {
        let held = |lock, newest| Held { destination: self, purpose, lock, newest };
        let (dir, Some(bucket)) = (&self.dir, &self.bucket) else {
            return Ok(held(migrations::lock(&self.dir)?, None));
        };
        // Asked first, so that a wrong address or key leaves no folder behind.
        let newest = bucket.newest()?;
        let stored = newest.as_ref().filter(|(_, head)| head.image.is_some()).map(|(_, head)| head.run);
        if purpose == Purpose::Upkeep && stored.is_none() {
            return Err(Error::NotFound { path: bucket.url().into() });
        }
        let (mut lock, note, own) = (migrations::lock(dir)?, Note::read(dir, &bucket.url()), run_in(dir)?);
        // Whoever deletes a run in a bucket does not expect a cache to bring it back.
        if self.is_cache && own.is_some() && own != stored && (stored.is_some() || note.record.confirmed.is_some()) {
            let path = dir.root.with_extension(format!("{SET_ASIDE}-{}", now_ms()));
            dir.fs.rename(&dir.root, &path).doing("rename", &dir.root)?;
            self.warn(Warning::SetAside { url: bucket.url(), path });
            lock = migrations::lock(dir)?;
        }
        Ok(held(lock, newest))
    }

    pub(super) fn warn(&self, warning: Warning) {
        self.dir.remote.iter().for_each(|remote| remote.warnings.push(warning.clone()));
    }
}

impl Held<'_> {
    /// Claims the bucket, if there is one. `elsewhere` has the length of each pack that the other ranks' folders hold.
    pub fn claim(self, elsewhere: &HashMap<u64, u64>) -> Result<(WriterLock, Option<Claim>)> {
        let Held { destination, purpose, lock, newest } = self;
        let (dir, Some(bucket)) = (&destination.dir, &destination.bucket) else { return Ok((lock, None)) };
        let (mut note, own) = (Note::read(dir, &bucket.url()), run_in(dir)?);
        check_move(dir, &bucket.address)?;
        let (lease, before) = Lease::claim(bucket, newest, purpose == Purpose::Training, |head| {
            if purpose == Purpose::Upkeep {
                check_idle(bucket, head, &note)?;
            }
            Ok(common_run(dir, own, bucket, head)?.unwrap_or_else(random_id))
        })?;
        if let Some(seconds) = rival(before.as_ref(), &note) {
            destination.warn(Warning::TookOver { url: bucket.url(), seconds });
        }
        let (run, image) = (lease.head.run, lease.head.image.as_ref());
        migrations::create(dir, run)?;
        note::set_origin(dir, &bucket.address)?;
        let mirrored = BucketFolder::fixed(bucket.clone(), lease.head.clone());
        let goes_on = match image.map_or(Ok(Standing::Ahead), |image| standing(dir, &note, &mirrored, (run, image)))? {
            Standing::Behind => false,
            Standing::Diverged => {
                destination.warn(Warning::SetAside { url: bucket.url(), path: set_aside(dir, true)? });
                false
            }
            Standing::Ahead => match lost_with_a_host(dir, bucket, image, elsewhere)? {
                Some(summary) => {
                    destination.warn(Warning::LostWithHost { step: summary.checkpoint, path: set_aside(dir, false)? });
                    false
                }
                None => true,
            },
        };
        match image {
            _ if goes_on => note.record.confirmed = image.map(|image| (image.journal, image.amendment.is_empty())),
            Some(image) => adopt(dir, &mut note, &mirrored, (run, image))?,
            None => empty(dir, &mut note, run)?,
        }
        Ok((lock, Some(Claim::new(lease, note, true))))
    }
}

/// The summary of a folder that is ahead of the bucket, if a pack that several ranks committed is now nowhere.
fn lost_with_a_host(
    dir: &RunDir,
    bucket: &Bucket,
    image: Option<&MirrorImage>,
    elsewhere: &HashMap<u64, u64>,
) -> Result<Option<Summary>> {
    // Nothing of a run that has never had other hosts need be read.
    if !note::has_other_hosts(dir) {
        return Ok(None);
    }
    let store = migrations::open_reader(dir.clone())?;
    let (head, mut packs) = (store.db.head()?, store.db.read(|view| view.packs())?);
    packs.retain(|(id, pack)| dir.is_remote(*id) && elsewhere.get(id).is_none_or(|len| *len < pack.len));
    if packs.is_empty() || image.is_some_and(|image| image.is_all_up_to(&head)) {
        return Ok(None);
    }
    let inventory = Inventory::list(bucket)?;
    Ok((inventory.missing_bytes(packs.iter().map(|(id, pack)| (*id, pack.len))) > 0).then_some(head.summary))
}

impl MirrorImage {
    /// Whether it is the whole of a journal that ends at `head`.
    pub(super) fn is_all_up_to(&self, head: &Head) -> bool {
        self.journal == *head && self.amendment.is_empty()
    }
}

impl Claim {
    pub fn brief_note(&self) -> MirrorNote {
        self.note.brief()
    }

    /// Notes in the folder that the packs which its journal names may lie on other hosts.
    pub fn note_other_hosts(&self) -> Result<()> {
        self.note.set_other_hosts()
    }

    pub(super) fn new(lease: Lease, mut note: Note, is_own_mirror: bool) -> Self {
        if is_own_mirror {
            note.name_this_folder();
        }
        (note.record.writer, note.record.failure) = (lease.head.writer, None);
        note.write();
        Claim { lease, note }
    }
}

/// Lets a folder that was once opened with a mirror read its missing packs from there.
pub(super) fn with_origin(dir: RunDir) -> RunDir {
    let remote = note::origin(&dir).and_then(|address| Bucket::at(address).remote(false));
    dir.with_remote(remote)
}

pub(super) fn run_in(dir: &RunDir) -> Result<Option<u64>> {
    Ok(Format::read(dir, FORMAT_VERSION)?.map(|format| format.run))
}

/// The id of the run that the folder or the bucket has. It fails if they have two.
pub(super) fn common_run(
    dir: &RunDir,
    own: Option<u64>,
    bucket: &Bucket,
    head: Option<&MirrorHead>,
) -> Result<Option<u64>> {
    match (own, head.filter(|head| head.image.is_some()).map(|head| head.run)) {
        (Some(own), Some(stored)) if own != stored => Err(Error::Invalid(format!(
            "{} holds another run than {}; give this one an address of its own, or use an empty folder for that one",
            bucket.url(),
            dir.root.display()
        ))),
        (own, stored) => Ok(own.or(stored)),
    }
}

/// Fails if a trainer of another folder is writing the bucket.
pub(super) fn check_idle(bucket: &Bucket, head: Option<&MirrorHead>, note: &Note) -> Result<()> {
    let Some(seconds) = rival(head, note) else { return Ok(()) };
    let detail = format!(
        "a trainer wrote it {seconds} s ago; wait until that has closed the run, or has been gone for a minute"
    );
    Err(bucket.failure(detail, true))
}

/// The seconds since another trainer showed that it is alive. This folder's last one is not, or it would hold the lock.
fn rival(head: Option<&MirrorHead>, note: &Note) -> Option<u64> {
    head.filter(|head| head.writer != note.record.writer || !note.is_of_this_folder())?.alive_since()
}

/// Fails if the folder would lose sight of packs that only its former mirror has.
fn check_move(dir: &RunDir, address: &Address) -> Result<()> {
    let Some(former) = note::origin(dir).filter(|former| former != address) else { return Ok(()) };
    let store = migrations::open_reader(dir.clone())?;
    if store.db.read(|view| view.packs())?.iter().any(|(id, _)| dir.is_remote(*id)) {
        return Err(Error::Invalid(format!(
            "a part of {root} is only in {former}; run `lastgood pull {former} {root}` before you give it another mirror",
            root = dir.root.display()
        )));
    }
    Ok(())
}

pub(super) fn standing(
    dir: &RunDir,
    note: &Note,
    mirrored: &RunDir,
    (run, image): (u64, &MirrorImage),
) -> Result<Standing> {
    let (end, mut journal) = match Reader::open(dir, run).and_then(|mut it| Ok((it.read_through()?, it))) {
        Err(error) if error.kind() == ErrorKind::Damage => return Ok(Standing::Diverged),
        outcome => outcome?,
    };
    // Another writer's image will not do, even of the same journal: that writer may be deleting this folder's uploads.
    if note.record.images.contains(&image.id) && journal.may_continue(&image.journal)? {
        return Ok(Standing::Ahead);
    }
    let is_behind = match note.record.confirmed {
        _ if end.summary.attempt == 0 => true,
        Some((_, false)) => false,
        Some((confirmed, true)) if confirmed == end && image.journal.sequence >= end.sequence => true,
        _ => Reader::open(mirrored, run)?.seek(&end)?,
    };
    Ok(if is_behind { Standing::Behind } else { Standing::Diverged })
}

/// Gives a locked folder the bucket's journal.
pub(super) fn adopt(dir: &RunDir, note: &mut Note, mirrored: &RunDir, (run, image): (u64, &MirrorImage)) -> Result<()> {
    let from = mirrored.path(RunDir::JOURNAL);
    let (source, end) = (mirrored.open_required(&from, Open::Read)?, Reader::open(mirrored, run)?.read_through()?);
    remove_db(dir)?;
    Format { version: image.format, run }.write(dir)?;
    dir.replace(RunDir::JOURNAL, |file, path| {
        (0..end.end).step_by(PART_BYTES as usize).try_for_each(|offset| {
            let mut piece = vec![0; PART_BYTES.min(end.end - offset) as usize];
            source.read_at(&mut piece, offset).doing("read", &from)?;
            file.write_at(&piece, offset).doing("write", path)
        })
    })?;
    let record = &mut note.record;
    (record.images, record.confirmed, record.confirmed_ms) = (vec![image.id], Some((end, true)), now_ms());
    record.waiting_bytes = 0;
    dir.sync_dir(&dir.root)
}

/// Makes a locked folder an empty run with this id, and leaves it its packs.
pub(super) fn empty(dir: &RunDir, note: &mut Note, run: u64) -> Result<()> {
    remove_db(dir)?;
    // The journal comes first, so that a kill leaves none whose packs a keeper may have removed.
    write_generation(dir, run, 0, |_| Ok(()))?;
    Format { version: FORMAT_VERSION, run }.write(dir)?;
    note.record = MirrorNote::default();
    note.write();
    Ok(())
}

fn remove_db(dir: &RunDir) -> Result<()> {
    match std::fs::remove_dir_all(dir.path(RunDir::DB)).doing("remove", &dir.path(RunDir::DB)) {
        Err(Error::NotFound { .. }) => Ok(()),
        outcome => outcome,
    }
}

/// Keeps the folder's history as a run of its own, inside the folder. Returns its path.
pub(super) fn set_aside(dir: &RunDir, with_tensors: bool) -> Result<PathBuf> {
    let listed =
        if with_tensors { Vec::new() } else { migrations::open_reader(dir.clone())?.db.read(|view| view.packs())? };
    let left =
        HashSet::<u64>::from_iter(listed.iter().filter(|it| it.1.content == PackContent::Tensors).map(|it| it.0));
    let aside = RunDir::on(dir.fs.clone(), &dir.path(SET_ASIDE).join(now_ms().to_string()))?;
    aside.create_dirs(&aside.path(RunDir::PACKS))?;
    let packs = dir.pack_ids().into_iter().filter(|id| !left.contains(id)).map(|id| (dir.pack(id), aside.pack(id)));
    for (from, to) in packs.chain([(dir.path(RunDir::JOURNAL), aside.path(RunDir::JOURNAL))]) {
        // A link to another folder is moved, or the next writer would remove its target as debris.
        if dir.fs.read_link(&from).is_ok() || dir.fs.hard_link(&from, &to).is_err() {
            match dir.fs.rename(&from, &to).doing("move", &from) {
                Err(Error::NotFound { .. }) => {}
                outcome => outcome?,
            }
        }
    }
    aside.sync_dir(&aside.path(RunDir::PACKS))?;
    Format::read(dir, FORMAT_VERSION)?.map_or(Ok(()), |format| format.write(&aside))?;
    note::origin(dir).map_or(Ok(()), |address| note::set_origin(&aside, &address)).map(|()| aside.root)
}
