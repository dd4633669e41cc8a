//! Writers that replace each other at one bucket, over a faulty network. The bucket is restored after every change.
//!
//! `LASTGOOD_SEEDS=100..200 cargo test --release --lib no_fault -- --nocapture` tries other seeds.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use super::model::{Model, identify, log, state, tensors};
use super::network::{Client, Observer, Safeguard, Store};
use super::workload::options;
use super::{Checked, scratch, seeds};
use crate::mirror::{Address, Bucket, BucketFolder, Destination, Purpose, Settings, Uploader};
use crate::store::RunDir;
use crate::{Error, Result, Retention, Run, migrations};

const OPERATIONS: usize = 60;
/// How many writers may be frozen at once.
const MAX_FROZEN: usize = 2;

struct Writer {
    number: usize,
    disk: usize,
    run: Run,
    uploader: Uploader,
}

/// The timelines that one writer has had, oldest first.
struct Account {
    states: Vec<Model>,
    /// The one that it has reported as mirrored. The bucket must never have an earlier one.
    promised: usize,
    /// The one that its successor found. It must never report a later one.
    handed_over: Option<usize>,
}

#[derive(Default)]
struct Books {
    accounts: BTreeMap<usize, Account>,
    /// The writer that the bucket belongs to, and its disk.
    owner: Option<(usize, usize)>,
    /// The disks whose writers have died, with their last timelines.
    free_disks: Vec<(usize, Model)>,
    writers: usize,
    versions: u64,
    frozen: usize,
    restores: usize,
    fault: Option<String>,
}

struct World {
    own: Weak<World>,
    folder: tempfile::TempDir,
    store: Arc<Mutex<Store>>,
    books: Mutex<Books>,
    /// Those that are not in the middle of a call.
    idle: Mutex<Vec<Writer>>,
}

/// Older checkpoints may reach the bucket after the newest.
fn newest_only(model: &Model) -> Model {
    Model { kept: Vec::from_iter(model.kept.last().copied()), ..model.clone() }
}

impl World {
    fn random(&self, range: impl RangeBounds<usize>) -> usize {
        self.store.lock().rng.usize(range)
    }

    fn bucket(&self, writer: Option<usize>) -> Arc<Bucket> {
        let writer = writer.map(|number| (number, self.own.clone() as Weak<dyn Observer>));
        Bucket::on(
            Arc::new(Client { store: self.store.clone(), writer }),
            Address::required("s3://b/run".as_ref()).unwrap(),
        )
    }

    /// Reads all of the bucket's run, and returns which of its owner's timelines that is.
    fn restore(&self) -> Checked<(usize, Model)> {
        let books = &mut *self.books.lock();
        let Some(Account { states, promised, .. }) = books.owner.map(|(number, _)| &books.accounts[&number]) else {
            return Ok(Default::default());
        };
        books.restores += 1;
        let possible = Vec::from_iter(states[*promised..].iter().map(newest_only));
        let store = migrations::open_reader(BucketFolder::following(self.bucket(None)));
        let found = match store.and_then(|store| Run::assemble(store, Retention::new())) {
            Err(Error::NotFound { .. }) if possible[0] == Model::default() => Model::default(),
            run => identify(&run.map_err(|error| error.to_string())?, &possible)?,
        };
        Ok((promised + possible.iter().rposition(|it| *it == found).unwrap(), found))
    }

    fn operate(&self) -> Checked {
        let count = self.idle.lock().len();
        if count == 0 || self.random(..12) == 0 {
            return self.start();
        }
        // The newest is the busiest.
        let index = self.random(..2 * count).min(count - 1);
        let mut writer = self.idle.lock().remove(index);
        match self.random(..20) {
            0 => return self.kill(writer),
            1 => self.rewind(&writer)?,
            2..10 => self.commit(&writer)?,
            _ => _ = self.upload(&mut writer)?,
        }
        if writer.uploader.has_ended() {
            return self.kill(writer);
        }
        let mut idle = self.idle.lock();
        idle.push(writer);
        idle.sort_by_key(|writer| writer.number);
        Ok(())
    }

    /// Starts a writer on a new machine, or on one whose writer has died.
    fn start(&self) -> Checked {
        let reuses = self.random(..3) > 0;
        let (number, used) = {
            let mut books = self.books.lock();
            books.writers += 1;
            (books.writers, books.free_disks.pop_if(|_| reuses))
        };
        let disk = used.as_ref().map_or(number, |(disk, _)| *disk);
        let dir = RunDir::new(&self.folder.path().join(disk.to_string())).unwrap();
        let opened = options().open_with(&Destination::mirrored(dir, self.bucket(Some(number))), Purpose::Training);
        let is_newest = {
            let (books, store) = (self.books.lock(), self.store.lock());
            store.leaders.iter().rfind(|it| **it == number || books.accounts.contains_key(it)) == Some(&number)
        };
        let (run, claim) = match opened {
            Ok((run, Some(claim))) if is_newest => (run, claim),
            Err(Error::Mirror { refused: false, .. }) => {
                self.books.lock().free_disks.extend(used);
                return Ok(());
            }
            // It was replaced while it opened the run.
            _ if !is_newest && self.store.lock().leaders.contains(&number) => return Ok(()),
            // The folder has begun a run of its own, and another machine was first to publish one.
            Err(Error::Invalid(text)) if used.is_some() && text.contains("another run") => return Ok(()),
            opened => return Err(format!("writer {number} cannot open the run: {:?}", opened.err())),
        };
        let (index, stored) = self.restore()?;
        let mut books = self.books.lock();
        let former = books.owner.replace((number, disk));
        former.iter().for_each(|(former, _)| books.accounts.get_mut(former).unwrap().handed_over = Some(index));
        // A folder that only the network has kept ahead of the bucket loses nothing.
        let mut possible = Vec::from_iter(used.map(|(_, last)| newest_only(&last)));
        possible.extend(former.is_none_or(|(_, former)| former != disk).then(|| stored.clone()));
        let mut own = identify(&run, &possible).map_err(|fault| format!("writer {number} {fault}"))?;
        own.kept = run.steps().unwrap();
        books.accounts.insert(number, Account { states: vec![stored, own], promised: 0, handed_over: None });
        drop(books);
        let settings = Settings {
            parts_at_once: 1,
            grace: Duration::ZERO,
            small_backlog_bytes: [0, u64::MAX][self.random(..2)],
            keep_local: [None, Some(1)][self.random(..2)],
            ..Settings::default()
        };
        let uploader = run.core.uploader(claim, settings);
        self.idle.lock().push(Writer { number, disk, run, uploader });
        Ok(())
    }

    fn kill(&self, writer: Writer) -> Checked {
        let is_leader = self.store.lock().leaders.last() == Some(&writer.number);
        if writer.uploader.has_ended() && is_leader {
            return Err(format!("writer {} gave up, though none had replaced it", writer.number));
        }
        let last = self.last(&writer);
        self.books.lock().free_disks.push((writer.disk, last));
        Ok(())
    }

    fn last(&self, writer: &Writer) -> Model {
        self.books.lock().accounts[&writer.number].states.last().unwrap().clone()
    }

    /// A writer that has been replaced may fail, since what it reads from the bucket may be gone.
    fn advance(&self, writer: &Writer, outcome: Result<()>, next: Model) -> Checked {
        let mut books = self.books.lock();
        let account = books.accounts.get_mut(&writer.number).unwrap();
        match outcome {
            Ok(()) => account.states.push(next),
            Err(_) if account.handed_over.is_some() => {}
            Err(error) => return Err(format!("writer {}: {error}", writer.number)),
        }
        Ok(())
    }

    fn commit(&self, writer: &Writer) -> Checked {
        let last = self.last(writer);
        self.books.lock().versions += 1;
        let (run, step, version) = (&writer.run, last.newest() + 1, self.books.lock().versions);
        let outcome = log(run, step).and_then(|()| run.commit(step, state(version, &tensors(version))));
        if self.random(..8) == 0 {
            run.core.store.db.compact_journal().unwrap();
        }
        self.advance(writer, outcome, last.commit(step, version))
    }

    fn rewind(&self, writer: &Writer) -> Checked {
        let last = self.last(writer);
        let Some(&step) = last.kept.first() else { return Ok(()) };
        self.advance(writer, writer.run.resume(step).map(drop), last.rewind(step))
    }

    /// Returns whether the bucket has everything.
    fn upload(&self, writer: &mut Writer) -> Checked<bool> {
        let outcome = writer.uploader.step(&|_, _| ());
        let (number, step, is_done) =
            (writer.number, writer.uploader.mirrored_step().unwrap_or(0), matches!(outcome, Ok(true)));
        let mut books = self.books.lock();
        let Account { states, promised, handed_over } = books.accounts.get_mut(&number).unwrap();
        match outcome {
            Ok(_) | Err(Error::Mirror { refused: false, .. } | Error::Replaced { .. }) => {}
            Err(_) if handed_over.is_some() => {}
            Err(error) => return Err(format!("writer {number} cannot upload: {error}")),
        }
        let fits = |it: &Model| it.newest() == step && (!is_done || it.history == states.last().unwrap().history);
        *promised +=
            states[*promised..].iter().position(fits).ok_or(format!("writer {number} never had step {step}"))?;
        if handed_over.is_some_and(|found| found < *promised) {
            return Err(format!("writer {number} reports step {step}, which its successor did not find"));
        }
        drop(books);
        self.restore().map(|_| is_done)
    }

    /// On a sound network, a last writer gets everything through, and leaves nothing that the run does not need.
    fn finish(&self) -> Checked {
        self.store.lock().is_faulty = false;
        self.books.lock().free_disks.clear();
        self.idle.lock().clear();
        self.start()?;
        let mut writer = self.idle.lock().pop().ok_or("the last writer did not start")?;
        self.commit(&writer)?;
        if !(0..3).try_fold(false, |_, _| self.upload(&mut writer))? {
            return Err("the upload does not end".into());
        }
        writer.uploader.complete(&|_, _| ()).map_err(|error| error.to_string())?;
        let packs = writer.run.core.store.db.read(|view| view.packs()).unwrap().len();
        let count = |folder| self.store.lock().objects.keys().filter(|key| key.contains(folder)).count();
        let left = (count("heads/"), count("packs/"));
        if left == (1, packs) {
            self.restore().map(drop)
        } else {
            Err(format!("{left:?} heads and packs, for {packs} packs"))
        }
    }

    fn note(&self, outcome: Checked) {
        let fault = &mut self.books.lock().fault;
        *fault = fault.take().or(outcome.err());
    }
}

impl Observer for World {
    fn changed(&self) {
        self.note(self.restore().map(drop));
    }

    fn frozen(&self) {
        if self.books.lock().frozen < MAX_FROZEN {
            self.books.lock().frozen += 1;
            self.note(self.start().and_then(|()| (0..self.random(..8)).try_for_each(|_| self.operate())));
            self.books.lock().frozen -= 1;
        }
    }
}

/// Returns how many writers there were, and how often the bucket was restored.
fn simulate(seed: u64, removed: Option<Safeguard>) -> Checked<(usize, usize)> {
    let (store, (books, idle)) = (Arc::new(Mutex::new(Store::new(Rng::with_seed(seed), removed))), Default::default());
    let world = Arc::new_cyclic(|own| World { own: own.clone(), folder: scratch(), store, books, idle });
    for index in 0..=OPERATIONS {
        world.note(if index < OPERATIONS { world.operate() } else { world.finish() });
        if let Some(fault) = &world.books.lock().fault {
            return Err(format!("seed {seed}, operation {index}: {fault}"));
        }
    }
    let books = world.books.lock();
    Ok((books.accounts.len(), books.restores))
}

#[test]
fn no_fault_of_the_network_loses_a_mirrored_step() {
    let (writers, restores): (Vec<_>, Vec<_>) = seeds(0..12).map(|seed| simulate(seed, None).unwrap()).unzip();
    let (writers, restores): (usize, usize) = (writers.iter().sum(), restores.iter().sum());
    println!("{writers} writers, {restores} restores");
    assert!(writers > 0 && restores > writers);
}

#[test]
fn taking_out_any_one_safeguard_of_the_mirror_is_noticed() {
    use Safeguard::*;
    for safeguard in [CreateOnly, ListAfterCreate, KnowOwnHead, ObjectsFirst, SpareLaterWriters] {
        let fault = (0..60).find_map(|seed| simulate(seed, Some(safeguard)).err());
        println!("without {safeguard:?}: {}", fault.unwrap_or_else(|| panic!("the mirror does without {safeguard:?}")));
    }
}
