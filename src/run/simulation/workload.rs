//! A random sequence of operations on a run, some of which meet a failing disk.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use rustix::io::Errno;

use super::disk::{Node, Nodes};
use super::model::{KEEP_LAST, Model, identify, log, page, rank_version, state, tensors};
use super::seam::{Simulated, Sync};
use super::{Checked, channels};
use crate::catalog::StreamKind;
use crate::history::Point;
use crate::pages::Layout;
use crate::{Gc, Options, Result, Retention, Run, Value, Which};

const OPERATIONS: u64 = 24;

/// sled's files.
type Database = Arc<Vec<(std::ffi::OsString, Vec<u8>)>>;

/// The disk at one moment, with what a crash there may leave.
pub struct Moment {
    pub nodes: Nodes,
    pub possible: Arc<Vec<Model>>,
    /// The last that was begun.
    pub fork: Option<Arc<Fork>>,
    /// An earlier `db/`.
    pub database: Database,
}

#[derive(Clone)]
pub struct Fork {
    pub name: String,
    pub model: Model,
    pub acknowledged: bool,
}

pub fn options() -> Options {
    Options::new().inline_limit_bytes(64).retention(Retention::new().keep_last(KEEP_LAST as u64))
}

struct Workload<'a> {
    rng: &'a mut Rng,
    disk: Simulated,
    handle: Option<Run>,
    /// What the handle shows.
    model: Model,
    /// What the present operation leads to. If it fails, that may still show after a crash.
    next: Option<Model>,
    fork: Option<Arc<Fork>>,
    database: Database,
}

/// Returns the workload's every moment.
pub fn work(rng: &mut Rng, base: &Path, skipped: Option<Sync>) -> Checked<Vec<Moment>> {
    let disk = Simulated::new(Nodes { base: base.into(), all: vec![Node::default()] }).noting_moments();
    disk.0.lock().skipped = skipped;
    let (handle, model, next, fork, database) = Default::default();
    let mut own = Workload { rng, disk, handle, model, next, fork, database };
    let (mut moments, mut possible) = (Vec::new(), vec![Model::default()]);
    for version in 1..=OPERATIONS {
        let faulty = own.rng.u8(..5) == 0;
        let errno = if own.rng.bool() { Errno::IO } else { Errno::NOSPC };
        let reach = if own.rng.bool() { 14 } else { 50 };
        own.disk.0.lock().fault =
            faulty.then(|| (own.rng.usize(..reach), if own.rng.bool() { 1 } else { usize::MAX }, errno));
        let (database, earlier_fork) = (own.database.clone(), own.fork.clone());
        let outcome = own.operate(version);
        // Half of the time, the process dies of the fault, and what it had not synced stays unsynced.
        if faulty && own.rng.bool() {
            own.disk.0.lock().fault = Some((0, usize::MAX, Errno::IO));
            own.handle = None;
        }
        possible.extend(own.next.clone());
        let (during, fork) = (Arc::new(possible.clone()), own.fork.clone());
        let moment = |nodes| Moment { nodes, possible: during.clone(), fork: fork.clone(), database: database.clone() };
        moments.extend(own.disk.take_moments().into_iter().map(moment));
        own.disk.0.lock().fault = None;
        if outcome.is_ok() && fork.as_ref().map(Arc::as_ptr) != earlier_fork.as_ref().map(Arc::as_ptr) {
            own.fork = fork.map(|fork| Arc::new(Fork { acknowledged: true, ..Fork::clone(&fork) }));
        }
        match (outcome, own.next.take()) {
            (Err(error), _) if !faulty => return Err(format!("operation {version} failed on a sound disk: {error}")),
            (Ok(()), Some(next)) => (own.model, possible) = (next.clone(), vec![next]),
            _ => {}
        }
        if let Some(run) = &own.handle {
            own.model = identify(run, &possible)?;
        }
        let (nodes, possible) = (own.disk.0.lock().nodes.clone(), Arc::new(possible.clone()));
        moments.push(Moment { nodes, possible, fork: own.fork.clone(), database: own.database.clone() });
    }
    Ok(moments)
}

impl Workload<'_> {
    fn operate(&mut self, version: u64) -> Result<()> {
        let Some(run) = self.handle.take() else {
            return options().open_in(self.disk.dir("run")).map(|run| self.handle = Some(run));
        };
        match self.rng.u8(..20) {
            0 => self.close(run),
            1 => self.close(run).and_then(|()| self.collect_garbage()),
            2 => self.close(run).and_then(|()| self.commit_on_two_ranks(version)),
            choice => {
                let outcome = self.operate_on(&run, choice, version);
                self.handle = Some(run);
                outcome
            }
        }
    }

    fn operate_on(&mut self, run: &Run, choice: u8, version: u64) -> Result<()> {
        let (model, newest) = (&self.model, self.model.newest());
        let kept = self.rng.choice(model.kept.iter().copied());
        match choice {
            3 => run.core.store.db.compact_journal(),
            4 => run.stream(StreamKind::Data).put(newest, Value::Bytes(vec![version as u8; 300 << 10])).map(drop),
            5 | 6 => {
                self.next = Some(model.rewind(kept.unwrap_or(0)));
                run.resume(kept.map_or(Which::Newest, Which::Step)).map(drop)
            }
            7 if let Some(step) = kept => {
                let name = format!("fork-{version}");
                let path = self.disk.dir(&name).root;
                self.fork = Some(Arc::new(Fork { name, model: model.rewind(step), acknowledged: false }));
                run.fork(path, step).map(drop)
            }
            8 => {
                self.next = Some(Model { dataset: Some(version), ..model.clone() });
                let mut writer = run.create_dataset("rows", &Layout::new().page_bytes(400))?;
                writer.push(page(version).view()).and_then(|()| writer.finish()).map(drop)
            }
            9 => {
                self.next = Some(Model { imported: Some(version), ..model.clone() });
                let points = vec![Point { step: 0, value: version as f64, time_ms: 0 }];
                let names = (0..20).map(|index| (format!("imported/{index}"), points.clone()));
                run.add_history((&BTreeMap::from_iter(names), Vec::new()), None, std::iter::empty())
            }
            // Enough values for a merge.
            10 => (0..3).try_for_each(|_| {
                (0..100).try_for_each(|_| run.log_gauges(newest, [("noise", self.rng.f64())]))?;
                run.flush()
            }),
            _ => {
                let (step, tensors) = ((newest + self.rng.u64(..3)).max(1), tensors(version));
                self.next = Some(model.commit(step, version));
                log(run, step).and_then(|()| match self.rng.bool() {
                    true => run.commit(step, state(version, &tensors)),
                    false => run.commit_async(step, state(version, &tensors))?.wait(),
                })
            }
        }
    }

    fn close(&mut self, run: Run) -> Result<()> {
        let closed = run.close();
        let files = fs::read_dir(run.path().join("db")).into_iter().flatten().flatten();
        self.database = Arc::new(files.filter_map(|it| Some((it.file_name(), fs::read(it.path()).ok()?))).collect());
        closed
    }

    fn collect_garbage(&mut self) -> Result<()> {
        self.next = Some(Model { kept: Vec::from_iter(self.model.kept.last().copied()), ..self.model.clone() });
        let gc = Gc { retention: Retention::new().keep_last(1), abandoned: true, old_epochs: true, ..Gc::default() };
        let run = Options::new().open_in(self.disk.dir("run"))?;
        gc.run(&run.core.history).and_then(|_| run.close())
    }

    fn commit_on_two_ranks(&mut self, version: u64) -> Result<()> {
        let (step, dir) = (self.model.newest() + 1, self.disk.dir("run"));
        self.next = Some(self.model.commit(step, version));
        let outcomes = channels::on_ranks(2, false, &options(), |channels::Rank { number: rank, options, .. }| {
            let (run, version) = (options.open_on(dir.clone())?, rank_version(version, rank));
            log(&run, step)?;
            run.commit(step, state(version, &tensors(version))).and_then(|()| run.close())
        });
        outcomes.into_iter().collect()
    }
}
