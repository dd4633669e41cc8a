//! Random workloads on a simulated disk, with a crash before every write, sync, rename and unlink.
//!
//! `LASTGOOD_SEEDS=100..200 cargo test --release --lib no_crash -- --nocapture` tries other seeds.

#[path = "../../../tests/common/channels.rs"]
mod channels;
mod disk;
mod migration;
mod mirror;
mod model;
mod network;
mod seam;
mod workload;

use std::fs;
use std::ops::Range;
use std::path::Path;

use fastrand::Rng;

use self::disk::Cut;
use self::model::{identify, state, tensors};
use self::seam::{Simulated, Sync};
use self::workload::{Moment, options, work};
use crate::catalog::StreamKind;
use crate::{Error, Options, Result, Retention, Run, Transport, migrations};

/// A check that has failed says why.
type Checked<T = ()> = std::result::Result<T, String>;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("LASTGOOD_SEEDS") else { return usual };
    let (first, end) = seeds.split_once("..").expect("LASTGOOD_SEEDS is a range, such as 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn read_only(disk: &Simulated, name: &str) -> Result<Run> {
    Run::assemble(migrations::open_reader(disk.dir(name))?, Retention::new())
}

/// Cuts the power at a moment, then opens the run and its fork, checks them, and commits to the run.
fn recover(Moment { nodes, possible, fork, database }: &Moment, rng: &mut Rng, base: &Path) -> Checked {
    let (cut, db, damaged) = (Cut::any(rng), base.join("run/db"), rng.u8(..16) == 0);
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
    let disk = Simulated::new(nodes.after(cut, base.into(), rng));
    let run = options().open_in(disk.dir("run")).map_err(|error| failed(error.to_string()))?;
    let model = identify(&run, possible).map_err(failed)?;
    let usable = run
        .stream(StreamKind::Data)
        .read(Default::default(), usize::MAX)
        .and_then(|_| run.commit(model.newest() + 1, state(0, &tensors(0))));
    usable.and_then(|()| run.close()).map_err(|error| failed(error.to_string()))?;
    if let Some(fork) = fork {
        match read_only(&disk, &fork.name) {
            Err(Error::NotFound { .. }) if !fork.acknowledged => {}
            Err(error) => return Err(failed(format!("the fork: {error}"))),
            Ok(run) => {
                _ = identify(&run, std::slice::from_ref(&fork.model)).map_err(|it| failed(it + " in the fork"))?
            }
        }
    }
    fs::remove_dir_all(base).map_err(|error| error.to_string())
}

/// Returns the number of crashes that the run came through.
fn simulate(seed: u64, skipped: Option<Sync>) -> Checked<usize> {
    let (folder, mut rng) = (scratch(), Rng::with_seed(seed));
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
    let crashes: usize = seeds(0..6).map(|seed| simulate(seed, None).unwrap()).sum();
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
