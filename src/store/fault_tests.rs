//! Commits on a disk that fails.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::fs::dir::RunDir;
use super::fs::seam::{Disk, FileSystem};
use crate::{Error, ErrorKind, Options, Result, Retention, Run, State, TensorView, Value, Warning, Which};

/// The real disk, but with writes and syncs that fail when told to.
#[derive(Clone, Default)]
struct Faulty(Arc<Mutex<Option<Fault>>>, Arc<Mutex<Option<Interlude>>>);

/// What happens once, between the opening of a pack and its reading.
type Interlude = Box<dyn FnOnce() + Send>;

struct Fault {
    /// How many more operations succeed.
    after: usize,
    /// Whether every later one fails too.
    lasting: bool,
}

impl Faulty {
    fn set(&self, fault: Option<Fault>) {
        *self.0.lock() = fault;
    }

    fn pass(&self) -> io::Result<()> {
        let mut fault = self.0.lock();
        match &mut *fault {
            None => {}
            Some(Fault { after: 0, .. }) => {
                fault.take_if(|fault| !fault.lasting);
                return Err(io::ErrorKind::StorageFull.into());
            }
            Some(Fault { after, .. }) => *after -= 1,
        }
        Ok(())
    }
}

fn open_with(options: Options, path: &Path) -> (Run, Faulty) {
    let disk = Faulty::default();
    let own = disk.clone();
    let dir = RunDir::hooked(path, move |operation, file| {
        let interlude = own.1.lock().take_if(|_| operation == "read_at" && file.extension() == Some("pack".as_ref()));
        interlude.into_iter().for_each(|interlude| interlude());
        if ["write_at", "sync", "sync_dir"].contains(&operation) { own.pass() } else { Ok(()) }
    });
    (options.open_in(dir).unwrap(), disk)
}

fn open(path: &Path) -> (Run, Faulty) {
    open_with(Options::new(), path)
}

fn weights(step: u64) -> Vec<u64> {
    vec![step; 2000]
}

fn state(weights: &[u64]) -> State<'_> {
    State::new().put("weights", TensorView::vector(weights))
}

fn commit(run: &Run, step: u64) -> Result<()> {
    run.commit(step, state(&weights(step)))
}

#[track_caller]
fn assert_steps(run: &Run, last: u64) {
    for run in [run, &Run::open_readonly(run.path()).unwrap()] {
        assert_eq!(run.steps().unwrap(), Vec::from_iter(1..=last));
        assert_eq!(run.load(last).unwrap().tensor("weights").unwrap().to_vec::<u64>().unwrap(), weights(last));
    }
}

#[test]
fn a_commit_that_fails_at_any_write_or_sync_is_invisible_and_can_be_repeated() {
    for lasting in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let (run, disk) = open(folder.path());
        commit(&run, 1).unwrap();
        for (after, step) in (0..).zip(2..) {
            disk.set(Some(Fault { after, lasting }));
            let outcome = commit(&run, step);
            disk.set(None);
            let Err(error) = outcome else {
                // The pack takes a write and two syncs, the entry and its seal three writes and two syncs.
                assert!(after >= 8, "the failure of operation {after} was ignored");
                assert_steps(&run, step);
                break;
            };
            assert!(matches!(error, Error::DiskFull { .. }), "{error}");
            assert_steps(&run, step - 1);
            commit(&run, step).unwrap();
            assert_steps(&run, step);
        }
        assert!(Run::verify(folder.path(), |_, _| ()).unwrap().findings.is_empty());
    }
}

#[test]
fn events_outlive_a_failed_write() {
    let folder = tempfile::tempdir().unwrap();
    let (run, disk) = open(folder.path());
    disk.set(Some(Fault { after: 0, lasting: true }));
    run.log(1, [("loss", 0.5)]).unwrap();
    run.flush().unwrap_err();
    disk.set(None);
    commit(&run, 1).unwrap();
    assert_eq!(Run::open_readonly(folder.path()).unwrap().scalars("loss").unwrap().values, [0.5]);
}

#[test]
fn an_asynchronous_failure_reaches_the_caller_once() {
    for heard_at in ["wait", "commit", "close"] {
        let folder = tempfile::tempdir().unwrap();
        let (run, disk) = open(folder.path());
        commit(&run, 1).unwrap();
        disk.set(Some(Fault { after: 0, lasting: false }));
        let pending = run.commit_async(2, state(&weights(2))).unwrap();
        let outcome = match heard_at {
            "wait" => pending.wait(),
            "commit" => commit(&run, 3),
            _ => run.close(),
        };
        assert!(matches!(outcome, Err(Error::CommitFailed { step: 2, .. })), "{heard_at}: {outcome:?}");
        if heard_at == "close" {
            assert_steps(&Run::open(folder.path()).unwrap(), 1);
        } else {
            assert_steps(&run, 1);
            commit(&run, 2).unwrap();
            assert_steps(&run, 2);
        }
        run.close().unwrap();
    }
}

#[test]
fn a_failing_flush_warns_once_until_it_has_succeeded() {
    let folder = tempfile::tempdir().unwrap();
    let ((run, disk), reader) = (open(folder.path()), Run::open_readonly(folder.path()).unwrap());
    for step in 1..=2 {
        disk.set(Some(Fault { after: 0, lasting: true }));
        run.log(step, [("loss", 0.5)]).unwrap();
        let warnings = until(|| Some(run.take_warnings()).filter(|warnings| !warnings.is_empty()));
        assert!(matches!(warnings[..], [Warning::NotFlushed { cause: Error::DiskFull { .. } }]), "{warnings:?}");
        disk.set(None);
        until(|| reader.scalars("loss").ok().filter(|series| series.steps.contains(&step)));
        // The flusher takes this one only after it has noted its success.
        run.log(step, [(format!("after {step}"), 1.0)]).unwrap();
        until(|| reader.scalars(&format!("after {step}")).ok());
        assert!(run.take_warnings().is_empty());
    }
}

fn until<T>(ready: impl Fn() -> Option<T>) -> T {
    let mut tries = (0..6000).inspect(|_| std::thread::sleep(Duration::from_millis(10)));
    tries.find_map(|_| ready()).expect("it did not happen within a minute")
}

/// A read that a sweep overtook once marked the removed chunk as stored, and the next commit of it wrote nothing.
#[test]
fn a_chunk_that_is_swept_during_its_read_is_written_again() {
    let folder = tempfile::tempdir().unwrap();
    let (run, disk) = open_with(Options::new().retention(Retention::new().keep_last(1)), folder.path());
    let run = Arc::new(run);
    let large = || State::new().set("large", Value::Bytes(vec![7; 10_000]));
    run.commit(1, large()).unwrap();
    let own = run.clone();
    *disk.1.lock() = Some(Box::new(move || own.commit(2, State::new()).unwrap()));
    assert!(matches!(run.load(1), Err(Error::Removed { .. })));
    assert_eq!(run.steps().unwrap(), [2]);
    run.commit(3, large()).unwrap();
    assert_eq!(*run.load(3).unwrap().value("large").unwrap(), Value::Bytes(vec![7; 10_000]));
}

/// It was once reported as damage, which a resume answers by going back to an older checkpoint.
#[test]
fn a_panic_in_a_query_is_not_damage() {
    let folder = tempfile::tempdir().unwrap();
    let (run, _) = open(folder.path());
    (1..=2).for_each(|step| commit(&run, step).unwrap());
    let store = crate::migrations::open_reader(RunDir::new(folder.path()).unwrap()).unwrap();
    let restore = |checkpoint: &crate::Checkpoint| {
        store.db.read(|_| if checkpoint.step() == 2 { panic!("a bug") } else { Ok(()) })
    };
    let error = run.resume_with(Which::Newest, restore).unwrap_err();
    assert!(error.kind() == ErrorKind::Internal && error.to_string().contains("a bug"), "{error}");
    assert_steps(&run, 2);
}

/// Every sync of a folder, in a run or for an export, goes through this call.
#[test]
#[cfg(target_os = "linux")]
fn a_folder_that_can_never_be_synced_is_no_failure() {
    assert_eq!(std::fs::File::open("/proc").unwrap().sync_all().unwrap_err().kind(), io::ErrorKind::InvalidInput);
    Disk.sync_dir(Path::new("/proc")).unwrap();
    Disk.sync_dir(Path::new("/proc/no such folder")).unwrap_err();
}
