//! The rank that looks after a folder other than rank 0's. It uploads and removes packs as rank 0 tells it to.
//!
//! Such a folder is an empty run with packs. So any host can be rank 0's next time, and then adopts the bucket's journal.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::attach::{Destination, Standing, empty, run_in, set_aside, standing};
use super::bucket::Bucket;
use super::bucket_folder::BucketFolder;
use super::hosts::{Fault, Orders, Report};
use super::inventory::Part;
use super::note::{self, Note};
use super::uploader::PARTS_AT_ONCE;
use crate::error::IoContext;
use crate::ranks::{Failure, clear_marks};
use crate::store::journal::{Reader, has_entries};
use crate::store::{Open, RunDir, WriterLock};
use crate::wait::Watched;
use crate::{Error, Result, Warning, migrations};

/// How often it looks for packs that the ranks have fetched into the cache.
const CACHE_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Keeper {
    dir: RunDir,
    state: Arc<Watched<State>>,
    _lock: WriterLock,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Part>,
    under_way: HashSet<Part>,
    /// An order can be given again before its answer has arrived.
    uploaded: HashSet<Part>,
    answers: Vec<(Part, Option<Fault>)>,
    /// The cached packs that rank 0 has been told of, and when that was.
    cached: (HashSet<u64>, Option<Instant>),
    ended: bool,
}

/// The packs in a folder, with their lengths.
pub(crate) fn packs_in(dir: &RunDir) -> Vec<(u64, u64)> {
    dir.pack_ids().into_iter().filter_map(|id| Some((id, dir.pack(id).metadata().ok()?.len()))).collect()
}

impl Keeper {
    /// Makes a locked folder fit to hold packs of the run that rank 0 has opened, and starts the threads that upload.
    pub fn start(
        destination: &Destination,
        bucket: &Arc<Bucket>,
        lock: WriterLock,
        (run, rank): (u64, u32),
    ) -> Result<Self> {
        prepare(destination, bucket, run)?;
        let keeper = Keeper { dir: destination.dir.clone(), state: Arc::default(), _lock: lock };
        for _ in 0..PARTS_AT_ONCE {
            let (dir, bucket, state) = (keeper.dir.clone(), bucket.clone(), keeper.state.clone());
            let thread = std::thread::Builder::new().name("lastgood-mirror".into());
            thread.spawn(move || work(&dir, &bucket, &state, rank)).doing("start a thread for", &keeper.dir.root)?;
        }
        Ok(keeper)
    }

    pub(super) fn report(&self) -> Report {
        self.state.update(|State { answers, cached: (told, when), .. }| {
            let mut cached = Vec::new();
            if when.is_none_or(|when| when.elapsed() >= CACHE_INTERVAL) {
                cached.extend(self.dir.pack_ids_in(RunDir::CACHE).into_iter().filter(|id| told.insert(*id)));
                *when = Some(Instant::now());
            }
            Report { waiting: None, uploaded: std::mem::take(answers), cached }
        })
    }

    pub(super) fn obey(&self, Orders { upload, remove }: Orders) {
        let gone = HashSet::<u64>::from_iter(remove);
        self.state.update(|state| {
            upload.into_iter().for_each(|parts| state.queue = parts.into());
            if !gone.is_empty() {
                state.uploaded.retain(|part| !gone.contains(&part.pack));
                state.cached.0.retain(|id| !gone.contains(id));
            }
        });
        for path in gone.into_iter().flat_map(|id| [self.dir.pack(id), self.dir.cached_pack(id)]) {
            let _ = self.dir.fs.remove(&path);
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.state.update(|state| state.ended = true);
        clear_marks(&self.dir);
    }
}

/// Sets aside any history that the folder has and the bucket lacks, as one has that was rank 0's before.
fn prepare(destination: &Destination, bucket: &Arc<Bucket>, run: u64) -> Result<()> {
    let (dir, url, head) = (&destination.dir, bucket.url(), bucket.newest()?.map(|(_, head)| head));
    let (own, mut note) = (run_in(dir)?, Note::read(dir, &url));
    if own.is_some_and(|own| own != run) && note::origin(dir).as_ref() != Some(&bucket.address) {
        return Err(Error::Invalid(format!(
            "{} holds another run than {url}; give this host an empty folder",
            dir.root.display()
        )));
    }
    migrations::create(dir, run)?;
    if has_entries(dir) {
        let head = head.filter(|_| own == Some(run));
        let image = head.as_ref().and_then(|head| head.image.as_ref().map(|image| (head, image)));
        let standing = image.map(|(head, image)| {
            match standing(dir, &note, &BucketFolder::fixed(bucket.clone(), head.clone()), (run, image))? {
                Standing::Ahead if image.is_all_up_to(&Reader::open(dir, run)?.read_through()?) => Ok(Standing::Behind),
                other => Ok::<_, Error>(other),
            }
        });
        match standing.transpose()?.unwrap_or(Standing::Diverged) {
            Standing::Behind => {}
            // The other hosts' parts of what it had beyond the bucket are being removed.
            other => destination.warn(Warning::SetAside {
                url,
                path: set_aside(dir, other == Standing::Diverged || !note::has_other_hosts(dir))?,
            }),
        }
    }
    empty(dir, &mut note, run)?;
    [RunDir::PACKS, RunDir::INBOX].into_iter().try_for_each(|name| dir.create_dirs(&dir.path(name)))?;
    note::set_origin(dir, &bucket.address)
}

fn work(dir: &RunDir, bucket: &Bucket, state: &Watched<State>, rank: u32) {
    while let Some(part) = state.sleep_until(State::next) {
        let outcome = read(dir, part).and_then(|bytes| bucket.put(part.key(), bytes));
        state.update(|state| {
            state.under_way.remove(&part);
            let fault = outcome.err().map(|error| match error {
                Error::Mirror { detail, refused, .. } => {
                    // Rank 0 gives the order again.
                    state.queue.clear();
                    Fault::Bucket { detail, refused }
                }
                other => Fault::Other(Failure::new(rank, &other)),
            });
            state.uploaded.extend(fault.is_none().then_some(part));
            state.answers.push((part, fault));
        });
    }
}

impl State {
    /// The next part to upload, if there is one yet. `Some(None)` means that there will be no more.
    fn next(&mut self) -> Option<Option<Part>> {
        while !self.ended {
            let part = self.queue.pop_front()?;
            if self.uploaded.contains(&part) {
                self.answers.push((part, None));
            } else if self.under_way.insert(part) {
                return Some(Some(part));
            }
        }
        Some(None)
    }
}

fn read(dir: &RunDir, Part { pack, offset, len }: Part) -> Result<Vec<u8>> {
    let (path, mut bytes) = (dir.pack(pack), vec![0; len as usize]);
    match dir.open_required(&path, Open::Read)?.read_at(&mut bytes, offset) {
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(Error::damaged(path, "it is cut off")),
        outcome => outcome.doing("read", &path).map(|()| bytes),
    }
}
