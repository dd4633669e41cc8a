//! The state machine on recorded history.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use lastgood::debugger::Command::{self, *};
use lastgood::debugger::{Debugger, Phase};
use tempfile::TempDir;

use crate::support::*;

/// A closed run of five steps, with a NaN at step 3 alone.
fn finished() -> TempDir {
    let (folder, run) = fresh();
    run.watch(point("tensor_overflow")).unwrap();
    for step in 1..=5 {
        let (first, second) = ([step as f64], [if step == 3 { NAN } else { 0.0 }]);
        run.record(step, [tensor("net/a", &first).values(true), tensor("net/b", &second)]).unwrap();
    }
    run.close().unwrap();
    folder
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

/// Gives `check` a debugger on the finished run, whose files must stay as they were.
fn replaying(check: impl FnOnce(&mut Debugger)) {
    let folder = finished();
    let before = files(folder.path());
    let run = lastgood::Run::open_readonly(folder.path().join("run")).unwrap();
    check(&mut run.timeline().debugger().unwrap());
    drop(run);
    assert!(files(folder.path()) == before);
}

/// The step, and how many hits it has.
fn after(debugger: &mut Debugger, command: Command) -> (u64, usize) {
    debugger.send(command).unwrap();
    let metadata = debugger.wait().unwrap();
    assert_eq!(metadata.phase, Phase::Waiting);
    (metadata.step, debugger.hits().unwrap().len())
}

#[test]
fn a_run_stops_at_a_hit_and_a_reset_finds_it_again() {
    replaying(|debugger| {
        assert_eq!(after(debugger, Run(5)), (3, 1));
        let hits = debugger.hits().unwrap();
        refused(debugger.send(Pause), "not running");
        assert_eq!(after(debugger, Run(-1)), (5, 0));
        assert_eq!(after(debugger, Run(1)), (5, 0));
        refused(debugger.send(Reset(6)), "from 0 to 5");
        assert_eq!(after(debugger, Reset(2)), (2, 0));
        assert_eq!(after(debugger, Run(1)), (3, 1));
        assert_eq!(debugger.hits().unwrap(), hits);
        [0, -2, 1 << 31].into_iter().for_each(|steps| refused(debugger.send(Run(steps)), "2147483647"));
        debugger.send(Terminate).unwrap();
        assert_eq!(debugger.metadata().unwrap().phase, Phase::Pending);
        refused(debugger.send(Run(1)), "pending");
        refused(debugger.view("net/a"), "pending");
    });
}

#[test]
fn it_runs_to_a_leaf_and_views_tensors() {
    replaying(|debugger| {
        refused(debugger.send(RunTo("net".into())), "scope");
        refused(debugger.send(RunTo("other".into())), "net/a");
        assert_eq!(after(debugger, Run(2)), (2, 0));
        assert_eq!(after(debugger, RunTo("net/a".into())), (3, 0));
        assert_eq!(after(debugger, RunTo("net/b".into())), (3, 1));
        debugger.send(Unwatch(None)).unwrap();
        assert_eq!(after(debugger, Recheck), (3, 0));
        assert_eq!(debugger.metadata().unwrap().node.as_deref(), Some("net/b"));
        for (record, value) in [(debugger.view("net/a"), 3.0), (debugger.view_previous("net/a"), 2.0)] {
            let record = record.unwrap();
            assert_eq!(debugger.recordings().values(&record).unwrap().unwrap().to_vec::<f64>().unwrap(), [value]);
        }
        refused(debugger.view("net/c"), "net/b");
        refused(debugger.recordings().at(9), "1, 2, 3");
    });
}

#[test]
fn a_recheck_replaces_the_hits_of_the_step() {
    replaying(|debugger| {
        after(debugger, Run(3));
        refused(debugger.send(Recheck), "nothing to recheck");
        assert_eq!(debugger.send(Watch(point("tensor_too_large:max_gt=2"))).unwrap(), Some(2));
        after(debugger, Recheck);
        let order: Vec<_> = debugger.hits().unwrap().into_iter().map(|hit| (hit.name, hit.watchpoint)).collect();
        assert_eq!(order, [("net/a".into(), 2), ("net/b".into(), 1), ("net/b".into(), 2)]);
        refused(debugger.send(Recheck), "nothing to recheck");
        debugger.send(Update(2, point("tensor_too_large:max_gt=3@net/a"))).unwrap();
        assert_eq!(after(debugger, Recheck), (3, 1));
        refused(debugger.send(Unwatch(Some(7))), "1, 2");
        debugger.send(Unwatch(Some(2))).unwrap();
        assert_eq!(debugger.send(Watch(point("weight_overflow"))).unwrap(), Some(3));
    });
}
