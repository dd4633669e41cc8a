//! A small run with every kind of data, ways to damage it, and child processes with a watchdog.

use std::fs;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use lastgood::debugger::{Body, Position, Recording, StreamKind};
use lastgood::pages::{Layout, Page};
use lastgood::{Result, Run, State, TensorView, Value};
use tempfile::TempDir;

#[path = "../common/files.rs"]
mod files;
pub use files::{assert_whole, edit, files};

pub const LAST: u64 = 3;
const CHILD: &str = "LASTGOOD_TEST_CHILD";

/// A folder that is removed when dropped, and a path in it where nothing is yet.
pub fn place() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let path = folder.path().join("run");
    (folder, path)
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn weights(step: u64) -> Vec<u8> {
    noise(step, 20_000)
}

pub fn activations(step: u64) -> Vec<u8> {
    noise(1000 + step, 6000)
}

/// The first fills a block of events, which then goes to a pack.
pub fn note(step: u64) -> String {
    format!("note {step} ").repeat(if step == 1 { 40_000 } else { 1 })
}

fn rows() -> Page {
    let mut page = Page::new();
    (0..1000u32).for_each(|row| page.push_row([(row % 7, row as f32)]));
    page
}

/// A large tensor, a small one and a plain value.
pub fn state(step: u64, weights: &[u8]) -> State<'_> {
    State::new()
        .put("weights", TensorView::vector(weights))
        .put("bias", TensorView::vector(&weights[..500]))
        .set("step", Value::Int(step as i64))
}

/// A closed run that was opened twice, so that sled has written a snapshot file.
pub fn sample() -> (TempDir, PathBuf) {
    let (folder, path) = place();
    let run = Run::open(&path).unwrap();
    let mut writer = run.create_dataset("train", &Layout::new()).unwrap();
    writer.push(rows().view()).unwrap();
    writer.finish().unwrap();
    let session = run.sessions().start().unwrap();
    for step in 1..=LAST {
        // Each checkpoint gets a snapshot of its own, so that no one pack is needed by all.
        session.put("scale", TensorView::vector(&noise(99, 300))).unwrap();
        run.log(step, [("loss", step as f64)]).unwrap();
        run.record(step, [Recording::new("relu", TensorView::vector(&activations(step))).values(true)]).unwrap();
        run.stream(StreamKind::Data).put(step, Value::from(note(step))).unwrap();
        run.commit(step, state(step, &weights(step))).unwrap();
    }
    run.close().unwrap();
    Run::open(&path).unwrap().close().unwrap();
    (folder, path)
}

pub fn read_checkpoint(run: &Run, step: u64) -> Result<()> {
    let checkpoint = run.load(step)?;
    assert_eq!(checkpoint.value("step")?.as_int(), Some(step as i64));
    assert!(checkpoint.tensor("bias")?.to_bytes()? == weights(step)[..500], "bias of step {step}");
    assert!(checkpoint.tensor("weights")?.to_bytes()? == weights(step), "weights of step {step}");
    Ok(())
}

/// Reads all of a [`sample`], and returns the errors. It panics if a read succeeds with anything else.
pub fn read_all(run: &Run) -> Vec<lastgood::Error> {
    let mut reads = vec![
        run.steps().map(|steps| assert_eq!(steps, [1, 2, 3])),
        run.scalars("loss").map(|series| assert_eq!(series.values, [1.0, 2.0, 3.0])),
        run.dataset("train")
            .and_then(|data| data.page(0))
            .map(|page| assert!(page.view().entries == rows().view().entries)),
        run.stream(StreamKind::Data).read(Position::default(), usize::MAX).map(|events| {
            let expected = (1..=LAST).map(|step| Body::from(Value::from(note(step))));
            assert!(events.into_iter().map(|event| event.body).eq(expected));
        }),
        (|| {
            let id = *run.sessions().live()?.last().unwrap();
            assert!(run.sessions().get(id)?.get("scale")?.unwrap().to_bytes()? == noise(99, 300));
            Ok(())
        })(),
    ];
    let recordings = run.timeline().recordings();
    for step in 1..=LAST {
        reads.push(read_checkpoint(run, step));
        let values = recordings.at(step).and_then(|records| recordings.values(&records[0])?.unwrap().to_bytes());
        reads.push(values.map(|bytes| assert!(bytes == activations(step))));
    }
    reads.into_iter().filter_map(Result::err).collect()
}

/// Flips a bit of `bytes` in the journal or the pack that holds them, and returns that file.
pub fn damage(run: &Path, bytes: &[u8]) -> PathBuf {
    let mut candidates = files(run).into_iter().filter(|(file, _)| !file.starts_with(run.join("db")));
    let (at, file) = candidates.find_map(|(file, held)| Some((memchr::memmem::find(&held, bytes)?, file))).unwrap();
    edit(&file, |held| held[at] ^= 1);
    file
}

/// Runs `work` in a new process, behind the `wrapper` command, with a folder of its own as `TMPDIR`.
///
/// Fails if the process dies, hangs, or prints anything to stderr.
pub fn in_child(wrapper: &[&str], work: impl FnOnce(&Path)) {
    if let Some(folder) = std::env::var_os(CHILD) {
        work(Path::new(&folder));
        return fs::write(Path::new(&folder).join("done"), "").unwrap();
    }
    let ((folder, _), mut stderr) = (place(), tempfile::tempfile().unwrap());
    let scratch = folder.path().join("tmp");
    fs::create_dir(&scratch).unwrap();
    let mut child = Command::new("env")
        .args(wrapper)
        .arg(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(CHILD, folder.path())
        .env("TMPDIR", scratch)
        .stdout(std::process::Stdio::null())
        .stderr(stderr.try_clone().unwrap())
        .spawn()
        .unwrap();
    let started = Instant::now();
    while child.try_wait().unwrap().is_none() && started.elapsed() < Duration::from_secs(180) {
        std::thread::sleep(Duration::from_millis(20));
    }
    let _ = child.kill();
    let (status, mut printed) = (child.wait().unwrap(), String::new());
    stderr.rewind().and_then(|()| stderr.read_to_string(&mut printed)).unwrap();
    let case = fs::read_to_string(folder.path().join("case")).unwrap_or_default();
    assert!(status.success() && printed.is_empty(), "{status} after {:?} {case}\n{printed}", started.elapsed());
    assert!(folder.path().join("done").exists(), "the child did not run the test");
}
