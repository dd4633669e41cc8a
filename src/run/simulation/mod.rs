//! Random workloads on a simulated disk, with a crash before every write, sync, rename and unlink.
//!
//! `LASTGOOD_SEEDS=100..200 cargo test --release --lib no_crash -- --nocapture` tries other seeds.

mod disk;
mod model;
mod seam;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use rustix::io::Errno;

use self::disk::{Cut, Node, Nodes};
use self::model::{KEEP_LAST, Model, identify, state, tensors};
use self::seam::{Machine, Simulated, Sync};
use crate::catalog::StreamKind;
use crate::store::RunDir;
use crate::{Options, Retention, Run, Value, Which};

const OPERATIONS: u64 = 24;

/// sled's files.
type Database = Arc<Vec<(std::ffi::OsString, Vec<u8>)>>;

/// The disk at one moment, with the timelines that a crash there may leave, and an earlier `db/`.
struct Moment(Nodes, Arc<Vec<Model>>, Database);

fn open(disk: &Simulated) -> crate::Result<Run> {
    let dir = RunDir::on(Arc::new(disk.clone()), &disk.0.lock().nodes.base.join("run"))?;
    Options::new().inline_limit_bytes(64).retention(Retention::new().keep_last(KEEP_LAST as u64)).open_in(dir)
}

fn machine(nodes: Nodes, skipped: Option<Sync>, moments: Option<Vec<Nodes>>) -> Simulated {
    Simulated(Arc::new(Mutex::new(Machine { nodes, moments, fault: None, skipped })))
}

/// Runs a workload in which some operations meet a failing disk, and returns its every moment.
fn work(rng: &mut Rng, base: &Path, skipped: Option<Sync>) -> Result<Vec<Moment>, String> {
    let disk = machine(Nodes { base: base.into(), all: vec![Node::default()] }, skipped, Some(Vec::new()));
    let (mut moments, mut database, mut handle) = (Vec::new(), Database::default(), None);
    // `model` is what the handle shows. A failed operation may still show after a crash.
    let (mut model, mut possible) = (Model::default(), vec![Model::default()]);
    for version in 1..=OPERATIONS {
        let faulty = rng.u8(..5) == 0;
        let errno = if rng.bool() { Errno::IO } else { Errno::NOSPC };
        disk.0.lock().fault = faulty.then(|| (rng.usize(..14), if rng.bool() { 1 } else { usize::MAX }, errno));
        let (mut next, earlier) = (None, database.clone());
        let outcome = match (handle.take(), rng.u8(..12)) {
            (None, _) => open(&disk).map(|run| handle = Some(run)),
            (Some(run), 0) => {
                let closed = run.close();
                let files = fs::read_dir(base.join("run/db")).into_iter().flatten().flatten();
                database =
                    Arc::new(files.filter_map(|file| Some((file.file_name(), fs::read(file.path()).ok()?))).collect());
                closed
            }
            (Some(run), choice) => {
                let run = handle.insert(run);
                match choice {
                    1 => run.core.store.db.compact_journal(),
                    2 => run
                        .stream(StreamKind::Data)
                        .put(model.newest(), Value::Bytes(vec![version as u8; 300 << 10]))
                        .map(drop),
                    3 => {
                        let step = rng.choice(model.kept.iter().copied());
                        next = Some(model.rewind(step.unwrap_or(0)));
                        run.resume(step.map_or(Which::Newest, Which::Step)).map(drop)
                    }
                    _ => {
                        let (step, tensors) = ((model.newest() + rng.u64(..3)).max(1), tensors(version));
                        next = Some(model.commit(step, version));
                        run.log(step, [("step", step as f64)]).and_then(|()| match rng.bool() {
                            true => run.commit(step, state(version, &tensors)),
                            false => run.commit_async(step, state(version, &tensors))?.wait(),
                        })
                    }
                }
            }
        };
        // Half of the time, the process dies of the fault, and what it had not synced stays unsynced.
        let dies = faulty && rng.bool();
        if dies {
            disk.0.lock().fault = Some((0, usize::MAX, Errno::IO));
            handle = None;
        }
        possible.extend(next.clone());
        let (during, mut machine) = (Arc::new(possible.clone()), disk.0.lock());
        moments.extend(
            machine
                .moments
                .replace(Vec::new())
                .into_iter()
                .flatten()
                .map(|nodes| Moment(nodes, during.clone(), earlier.clone())),
        );
        machine.fault = None;
        drop(machine);
        match (outcome, next) {
            (Err(error), _) if !faulty => return Err(format!("operation {version} failed on a sound disk: {error}")),
            (Ok(()), Some(next)) => (model, possible) = (next.clone(), vec![next]),
            _ => {}
        }
        if let Some(run) = &handle {
            model = identify(run, &possible)?;
        }
        moments.push(Moment(disk.0.lock().nodes.clone(), Arc::new(possible.clone()), database.clone()));
    }
    Ok(moments)
}

/// Cuts the power at a moment, then opens the run, checks it, and commits to it.
fn recover(Moment(nodes, possible, database): &Moment, rng: &mut Rng, base: &Path) -> Result<(), String> {
    let cut = [Cut::Kill, Cut::Lost, Cut::Torn, Cut::Torn][rng.usize(..4)];
    let (db, damaged) = (base.join("run/db"), rng.u8(..16) == 0);
    fs::create_dir_all(&db).and_then(|()| fs::write(base.join("run/lock"), "")).unwrap();
    // `db/` is gone, or rolled back to an earlier close, and perhaps damaged.
    for (name, bytes) in database.iter().filter(|_| damaged || rng.bool()).collect::<Vec<_>>() {
        let mut bytes = bytes.clone();
        if damaged && !bytes.is_empty() {
            let index = rng.usize(..bytes.len().min(16 << 10));
            bytes[index] ^= 1 << rng.u8(..8);
        }
        fs::write(db.join(name), bytes).unwrap();
    }
    let failed = |error| format!("after a cut of kind {cut:?}: {error}");
    let run =
        open(&machine(nodes.after(cut, base.into(), rng), None, None)).map_err(|error| failed(error.to_string()))?;
    let model = identify(&run, possible).map_err(failed)?;
    let usable = run
        .stream(StreamKind::Data)
        .read(Default::default(), usize::MAX)
        .and_then(|_| run.commit(model.newest() + 1, state(0, &tensors(0))));
    usable.and_then(|()| run.close()).map_err(|error| failed(error.to_string()))?;
    fs::remove_dir_all(base).map_err(|error| error.to_string())
}

/// Returns the number of crashes that the run came through.
fn simulate(seed: u64, skipped: Option<Sync>) -> Result<usize, String> {
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let mut rng = Rng::with_seed(seed);
    let moments =
        work(&mut rng, &folder.path().join("work"), skipped).map_err(|fault| format!("seed {seed}: {fault}"))?;
    for (index, moment) in moments.iter().enumerate() {
        recover(moment, &mut rng, &folder.path().join(index.to_string()))
            .map_err(|fault| format!("seed {seed}, moment {index}, {fault}"))?;
    }
    Ok(moments.len())
}

#[test]
fn no_crash_loses_an_acknowledged_commit() {
    let seeds = std::env::var("LASTGOOD_SEEDS").unwrap_or("0..6".into());
    let (first, end) = seeds.split_once("..").expect("LASTGOOD_SEEDS is a range, such as 0..100");
    let crashes: usize = (first.parse().unwrap()..end.parse().unwrap()).map(|seed| simulate(seed, None).unwrap()).sum();
    println!("{crashes} crashes");
    assert!(crashes > 0);
}

#[test]
fn leaving_out_any_one_sync_is_noticed() {
    use Sync::*;
    for sync in [Pack, PacksFolder, Entry, Seal, NewJournal, NewFormat, RunFolder, ParentFolder] {
        assert!((0..20).any(|seed| simulate(seed, Some(sync)).is_err()), "the run does without the sync of {sync:?}");
    }
}
