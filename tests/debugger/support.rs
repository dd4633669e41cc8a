//! What the debugger's tests share.

use lastgood::debugger::{Command, Hit, Recording, Watchpoint};
use lastgood::{Result, Run, TensorView};
use tempfile::TempDir;

pub const NAN: f64 = f64::NAN;
pub const INF: f64 = f64::INFINITY;

pub fn fresh() -> (TempDir, Run) {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::open(folder.path().join("run")).unwrap();
    (folder, run)
}

pub fn point(text: &str) -> Watchpoint {
    text.parse().unwrap()
}

pub fn tensor<'a>(name: &str, values: &'a [f64]) -> Recording<'a> {
    Recording::new(name, TensorView::vector(values))
}

pub fn live_hits(run: &Run) -> Vec<Hit> {
    run.timeline().recordings().hits(0..=u64::MAX).unwrap()
}

/// Every hit of a replay that steps through the run with its watchpoints and `more`.
pub fn stepped_hits(run: &Run, more: &[&str]) -> Vec<Hit> {
    let mut debugger = run.timeline().debugger().unwrap();
    more.iter().for_each(|text| _ = debugger.send(Command::Watch(point(text))).unwrap());
    let (last, mut hits) = (debugger.recordings().steps().unwrap().pop().unwrap(), Vec::new());
    loop {
        debugger.send(Command::Run(-1)).unwrap();
        hits.extend(debugger.hits().unwrap());
        if debugger.metadata().unwrap().step == last {
            return hits;
        }
    }
}

pub fn codes(hits: &[Hit]) -> Vec<(u64, u32)> {
    hits.iter().map(|hit| (hit.step, hit.error_code.bits())).collect()
}

#[track_caller]
pub fn refused<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("it was not refused").to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
