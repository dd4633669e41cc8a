//! Brings a claimed bucket up to a folder's state, one step at a time, on its caller's thread.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::address::Address;
use super::attach::Claim;
use super::bucket::{Bucket, Key, PART_BYTES};
use super::eviction::evict;
use super::hosts::Hosts;
use super::inventory::{Inventory, Part};
use super::lease::Lease;
use super::note::Note;
use super::persist;
use super::round::{PackLen, Round, Wanted};
use crate::format::records::{Extent, Head, MirrorImage};
use crate::format::{now_ms, random_id};
use crate::store::{File, PackReader, RunDir, Store};
use crate::warning::Warnings;
use crate::{Error, ErrorKind, Result, Warning, threads};

/// What is logged between commits is published this often.
pub(super) const INTERVAL: Duration = Duration::from_secs(5);
/// A trainer that commits on after a request to stop must still get a checkpoint through.
const MAX_GIVEN_UP: u32 = 3;
/// How many images whose fate is unknown the note remembers.
const MAX_NOTED: usize = 1024;
pub(super) const PARTS_AT_ONCE: usize = 8;

pub(crate) struct Settings {
    /// Whether nothing is published until all of the run is in the bucket, and a pack that cannot be read is a failure.
    pub whole: bool,
    pub keep_local: Option<u64>,
    /// Each holds a part in memory.
    pub parts_at_once: usize,
    /// Older checkpoints with at most so many bytes to send are not worth a round of their own.
    pub small_backlog_bytes: u64,
    /// How long an object stays for readers once it is no longer needed.
    pub grace: Duration,
    /// Set when the machine may have only seconds left.
    pub stop: Arc<AtomicBool>,
    /// Gives the step at which the run went wrong, if it did.
    pub first_bad_step: Box<dyn Fn() -> Option<u64> + Send + Sync>,
    /// For a fork: the folder whose packs it names, and that folder's mirror.
    pub parent: Option<(RunDir, Option<Address>)>,
    /// Set if other ranks have folders of their own.
    pub hosts: Option<Arc<Hosts>>,
    pub warnings: Warnings,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            whole: false,
            keep_local: None,
            parts_at_once: PARTS_AT_ONCE,
            small_backlog_bytes: PART_BYTES,
            grace: Duration::from_secs(60),
            stop: Arc::default(),
            first_bad_step: Box::new(|| None),
            parent: None,
            hosts: None,
            warnings: Warnings::default(),
        }
    }
}

/// What other threads can see of an uploader, and tell it.
pub(super) struct Gauge {
    pub note: Mutex<Note>,
    pub sent_bytes: AtomicU64,
    last_sent: Mutex<Option<Instant>>,
    pub waiting_bytes: AtomicU64,
    /// Asks it to start no further part.
    pub pause: AtomicBool,
}

pub(crate) struct Uploader {
    store: Arc<Store>,
    pub(super) settings: Settings,
    pub(super) gauge: Arc<Gauge>,
    bucket: Arc<Bucket>,
    lease: Lease,
    inventory: Option<Inventory>,
    /// The last image of its own that was confirmed.
    image: Option<MirrorImage>,
    /// It is kept through a failure, so that what it holds open still gets through.
    round: Option<Round>,
    /// The packs of older checkpoints that the bucket lacks.
    backlog: Vec<PackLen>,
    /// The packs that the run names and that cannot be read.
    lost: HashMap<u64, Error>,
    given_up: u32,
    failing: bool,
    closing: bool,
}

/// It is given the bytes that have been moved, and the total.
pub(super) type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

impl Uploader {
    pub fn new(store: Arc<Store>, Claim { lease, note }: Claim, settings: Settings) -> Self {
        let (sent_bytes, last_sent, waiting_bytes, pause, inventory, image, round, backlog, lost) = Default::default();
        let (gauge, bucket) = (
            Arc::new(Gauge { note: Mutex::new(note), sent_bytes, last_sent, waiting_bytes, pause }),
            lease.bucket.clone(),
        );
        let (given_up, failing, closing) = Default::default();
        Uploader {
            store,
            settings,
            gauge,
            bucket,
            lease,
            inventory,
            image,
            round,
            backlog,
            lost,
            given_up,
            failing,
            closing,
        }
    }

    /// The step of the newest checkpoint that is durable in the bucket.
    pub fn mirrored_step(&self) -> Option<u64> {
        self.gauge.note.lock().checkpoint()
    }

    /// Whether the bucket is no longer this writer's.
    pub fn has_ended(&self) -> bool {
        self.lease.has_ended()
    }

    /// Publishes what is new, and uploads some of the backlog. Returns whether the bucket has all that it captured.
    pub fn step(&mut self, progress: Progress<'_>) -> Result<bool> {
        let mut inventory = self.inventory.take().map_or_else(|| Inventory::list(&self.bucket), Ok)?;
        let outcome = self.try_step(&mut inventory, progress);
        (self.inventory, self.failing) = (Some(inventory), outcome.is_err());
        outcome
    }

    /// Uploads everything, marks the run as closed, and deletes what it does not need. Returns the bytes that it has sent.
    pub fn complete(mut self, progress: Progress<'_>) -> Result<u64> {
        self.closing = true;
        self.gauge.pause.store(false, SeqCst);
        let mut step = |since: &mut Instant| {
            let outcome = self.step(progress);
            *since = self.gauge.progress_since(*since);
            outcome
        };
        let uploaded = loop {
            match persist(&mut step) {
                Ok(false) => {}
                outcome => break outcome,
            }
        };
        uploaded.inspect_err(|error| self.note_failure(Some(error)))?;
        let was_training = std::mem::take(&mut self.lease.head.live);
        if was_training {
            persist(|_| self.lease.renew())?;
        }
        self.note_failure(None);
        let swept = self.inventory.as_mut().map_or(Ok(()), |inventory| {
            inventory.discard(self.lease.superseded.drain(..).map(Key::Head));
            persist(|_| inventory.sweep(&self.bucket, Duration::ZERO)).and_then(|()| self.bucket.remove_unfinished())
        });
        match swept {
            Err(cause) if was_training => self.settings.warnings.push(Warning::NotPruned { cause }),
            outcome => outcome?,
        }
        Ok(self.gauge.sent_bytes.load(SeqCst))
    }

    /// Lets the folder's readers know why the mirror is behind.
    pub(super) fn note_failure(&self, failure: Option<&Error>) {
        let failure = failure.map(Error::to_string);
        if self.gauge.note.lock().record.failure != failure {
            self.gauge.update(|note| note.record.failure = failure);
        }
    }

    fn try_step(&mut self, inventory: &mut Inventory, progress: Progress<'_>) -> Result<bool> {
        let kept = self.round.take().filter(|round| !self.is_overtaken(&round.head));
        let (is_new, local) = (kept.is_none(), self.store.db.head()?);
        if is_new && self.image.as_ref().is_some_and(|image| image.is_all_up_to(&local)) {
            if self.lease.is_due() { self.lease.renew() } else { self.lease.check() }?;
            self.tidy(inventory);
            return Ok(true);
        }
        let round = kept.map_or_else(|| self.capture(inventory), Ok)?;
        match self.carry_out(&round, inventory, progress) {
            Ok(true) => self.given_up = 0,
            Ok(false) => return Ok(false),
            Err(error) => {
                self.round = matches!(error, Error::Mirror { .. }).then_some(round);
                return Err(error);
            }
        }
        let (started, published) = (Instant::now(), round.head);
        self.backlog = round.later;
        drop(round.held);
        self.settings.hosts.iter().for_each(|hosts| hosts.hold(std::iter::empty()));
        self.tidy(inventory);
        let (db, closing, backlog) = (self.store.db.clone(), self.closing, self.backlog.clone());
        let is_behind = |now: Head| {
            now.summary.checkpoint != published.summary.checkpoint
                || (now != published && started.elapsed() >= INTERVAL)
        };
        self.send(inventory, (&backlog, &HashMap::new()), &|| !closing && db.head().is_ok_and(is_behind), progress)?;
        Ok(is_new && backlog.is_empty())
    }

    fn is_hurried(&self) -> bool {
        self.closing || self.settings.stop.load(SeqCst)
    }

    fn is_overtaken(&self, captured: &Head) -> bool {
        self.overtaking()(captured)
    }

    /// Says whether a round should make way for a newer checkpoint. It borrows nothing, so uploads can ask it.
    fn overtaking(&self) -> impl Fn(&Head) -> bool + Sync + use<> {
        let (db, stop, closing) = (self.store.db.clone(), self.settings.stop.clone(), self.closing);
        let may = !self.settings.whole && (closing || self.given_up < MAX_GIVEN_UP);
        move |captured| {
            may && (closing || stop.load(SeqCst))
                && db.head().is_ok_and(|now| now.summary.checkpoint != captured.summary.checkpoint)
        }
    }

    fn capture(&self, inventory: &Inventory) -> Result<Round> {
        let capture = |wanted| Round::capture(&self.store, inventory, &|id| self.lost.contains_key(&id), wanted);
        let newest = |and_before| Wanted::Newest { and_before, or_all_within: self.settings.small_backlog_bytes };
        let mut round = capture(if self.settings.whole { Wanted::All } else { newest(None) })?;
        // A run that has gone wrong is worth little without its last good checkpoint.
        if !round.later.is_empty()
            && !self.is_hurried()
            && let and_before @ Some(_) = (self.settings.first_bad_step)()
        {
            round = capture(newest(and_before))?;
        }
        round.hold(&Vec::from_iter(
            [self.store.db.dir()].into_iter().chain(self.settings.parent.iter().map(|it| &it.0)),
        ));
        self.settings.hosts.iter().for_each(|hosts| hosts.hold(round.first.iter().map(|(id, _)| *id)));
        Ok(round)
    }

    /// Returns false if it was given up, so that another must be captured.
    fn carry_out(&mut self, round: &Round, inventory: &mut Inventory, progress: Progress<'_>) -> Result<bool> {
        let wanted = round.first.iter().chain(&round.later).filter(|(id, _)| !self.lost.contains_key(id));
        self.gauge.waiting_bytes.store(inventory.missing_bytes(wanted.copied()), SeqCst);
        let (is_overtaken, head) = (self.overtaking(), round.head);
        if !self.send(inventory, (&round.first, &round.held), &|| is_overtaken(&head), progress)? {
            self.given_up += u32::from(is_overtaken(&head));
            return Ok(false);
        }
        // A checkpoint that cannot be restored must not take the place of one that can.
        let is_newer = head.summary.checkpoint != self.mirrored_step();
        for (id, cause) in self.lost.iter().filter(|(id, _)| round.packs.contains_key(id)) {
            if self.settings.whole || (is_newer && round.newest.contains(id)) {
                return Err(cause.clone());
            }
        }
        let segments = round.segments(self.image.as_ref(), |id, bytes| {
            let (key, len) = (Key::Segment(id), bytes.len() as u64);
            let outcome = self.bucket.put(key, bytes);
            inventory.add(key, len, outcome.is_ok());
            outcome
        })?;
        let (format, amendment) = (self.store.db.opened_format(), round.amendment.clone());
        let image = MirrorImage { id: random_id(), format, journal: head, segments, amendment };
        self.gauge.update(|note| {
            note.record.images.truncate(MAX_NOTED);
            note.record.images.push(image.id);
        });
        let waiting_bytes = inventory.missing_bytes(round.later.iter().copied());
        (self.lease.head.local_step, self.lease.head.waiting_bytes) = (self.store.db.summary()?.step, waiting_bytes);
        self.lease.publish(image.clone())?;

        self.gauge.waiting_bytes.store(waiting_bytes, SeqCst);
        self.gauge.update(|note| {
            let record = &mut note.record;
            (record.images, record.confirmed) = (vec![image.id], Some((head, image.amendment.is_empty())));
            (record.confirmed_ms, record.failure) = (now_ms(), None);
        });
        let segments = HashSet::<u64>::from_iter(image.segments.iter().map(|(id, ..)| *id));
        inventory.keep_only(|key| match key {
            Key::Segment(id) => segments.contains(&id),
            Key::Part(pack, _) => round.packs.contains_key(&pack),
            Key::Head(_) => true,
        });
        self.image = Some(image);
        Ok(true)
    }

    /// Uploads what the bucket lacks of some packs, until it is asked to yield. Returns whether that is done.
    fn send(
        &mut self,
        inventory: &mut Inventory,
        (packs, held): (&[PackLen], &HashMap<u64, Box<dyn File>>),
        yields: &(dyn Fn() -> bool + Sync),
        progress: Progress<'_>,
    ) -> Result<bool> {
        let Uploader { store, settings, gauge, bucket, lease, lost, failing, .. } = self;
        let wanted = packs.iter().filter(|(id, _)| !lost.contains_key(id));
        let (mut parts, mut elsewhere) = (Vec::new(), Vec::new());
        for pack in wanted.filter(|pack| inventory.missing(**pack).next().is_some()) {
            let is_elsewhere = settings.hosts.as_ref().is_some_and(|hosts| hosts.has(pack.0));
            if is_elsewhere { &mut elsewhere } else { &mut parts }.extend(inventory.missing(*pack));
        }
        // Whether or not an answer comes, they may have to be deleted.
        elsewhere.iter().for_each(|part| inventory.add(part.key(), part.len, false));
        // On a slow line, few requests finish in time where many do not.
        let threads = parts.len().min(settings.parts_at_once).min(if *failing { 2 } else { usize::MAX });
        let left = AtomicU64::new((parts.len() + elsewhere.len()) as u64);
        let (shared, lease) = (Mutex::new((inventory, lost)), Mutex::new(lease));
        let show_life = || {
            let Some(mut lease) = lease.try_lock().filter(|lease| lease.is_due()) else { return Ok(()) };
            let waiting = gauge.waiting_bytes.load(SeqCst);
            (lease.head.local_step, lease.head.waiting_bytes) = (store.db.summary()?.step, waiting);
            gauge.update(|_| ());
            lease.renew()
        };
        let settle = |(part, outcome): (Part, Result<()>)| {
            shared.lock().0.add(part.key(), part.len, outcome.is_ok());
            match outcome {
                Err(cause) if cause.kind() == ErrorKind::Damage => {
                    if !store.db.read(|view| view.has_pack(part.pack))? {
                        // It has been removed since it was captured.
                        return Ok(());
                    }
                    if shared.lock().1.insert(part.pack, cause.clone()).is_none() {
                        settings.warnings.push(Warning::NotMirrored { cause });
                    }
                }
                outcome => outcome?,
            }
            left.fetch_sub(1, SeqCst);
            let (sent, waiting) = gauge.count(part.len);
            progress(sent, sent + waiting);
            show_life()
        };
        let parent = settings.parent.as_ref().and_then(|(_, address)| address.as_ref());
        let upload = |part: Part| {
            let is_copied = parent.map_or(Ok(false), |parent| bucket.copy_from(parent, part.key()));
            is_copied.and_then(|done| if done { Ok(()) } else { bucket.put(part.key(), read(store, held, part)?) })
        };
        if left.load(SeqCst) > 0 && !settings.whole {
            gauge.update(|_| ());
        }
        let goes_on = || !gauge.pause.load(SeqCst) && !yields();
        if let Some(hosts) = &settings.hosts {
            hosts.order(elsewhere);
        }
        let parts = parts.into_iter().take_while(|_| goes_on());
        threads::spread(threads, parts, |mut parts| (&mut parts).try_for_each(|part| settle((part, upload(part)))))?;
        while let Some(answered) = settings.hosts.as_ref().map(|hosts| hosts.answered()).transpose()?.flatten() {
            // Those that have arrived count, whichever host has failed.
            Vec::from_iter(answered.into_iter().map(settle)).into_iter().collect::<Result<()>>()?;
            show_life()?;
            if !goes_on() {
                break;
            }
        }
        Ok(left.into_inner() == 0)
    }

    /// Frees space in the bucket and in the folder. A failure only leaves more than was asked.
    fn tidy(&mut self, inventory: &mut Inventory) {
        inventory.discard(self.lease.superseded.drain(..).map(Key::Head));
        let evicted = if self.settings.whole { Ok(()) } else { evict(&self.store, inventory, &self.settings) };
        match evicted.and(inventory.sweep(&self.bucket, self.settings.grace)) {
            Ok(()) | Err(Error::Mirror { refused: false, .. }) => {}
            // Once is enough, and closing tries again.
            Err(cause) => {
                self.settings.warnings.push(Warning::NotPruned { cause });
                self.settings.grace = Duration::MAX;
            }
        }
    }
}

impl Gauge {
    /// Changes the note, and stores it with the bytes that are waiting.
    fn update(&self, change: impl FnOnce(&mut Note)) {
        let mut note = self.note.lock().clone();
        change(&mut note);
        note.record.waiting_bytes = self.waiting_bytes.load(SeqCst);
        note.write();
        *self.note.lock() = note;
    }

    /// When bytes were last sent, or `start` if none have been since.
    pub fn progress_since(&self, start: Instant) -> Instant {
        self.last_sent.lock().map_or(start, |time| time.max(start))
    }

    /// Notes that some bytes have been sent. Returns how many have been in all, and how many are waiting.
    fn count(&self, bytes: u64) -> (u64, u64) {
        *self.last_sent.lock() = Some(Instant::now());
        let waiting = self.waiting_bytes.update(SeqCst, SeqCst, |waiting| waiting.saturating_sub(bytes));
        (self.sent_bytes.fetch_add(bytes, SeqCst) + bytes, waiting.saturating_sub(bytes))
    }
}

fn read(store: &Store, held: &HashMap<u64, Box<dyn File>>, Part { pack, offset, len }: Part) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len as usize];
    if held.get(&pack).is_none_or(|file| file.read_at(&mut bytes, offset).is_err()) {
        PackReader::new(store.db.dir()).fill(&Extent::Packed { pack, offset, len }, &mut bytes)?;
    }
    Ok(bytes)
}
