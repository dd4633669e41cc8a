//! What a run costs after 10,000 commits with `keep_last(3)`, against what it cost after 100.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Instant;

use lastgood::{Options, Result, Retention, Run, State, TensorView};

const STATE_BYTES: usize = 40_000;
const ROUNDS: usize = 21;

fn disk(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.blocks() * 512),
    }
}

/// Makes a run, and returns its size on disk and the writer's memory, in KiB.
fn train(path: &Path, commits: u64) -> Result<[f64; 2]> {
    let run = Options::new().retention(Retention::new().keep_last(3)).open(path)?;
    let mut weights = vec![0u8; STATE_BYTES];
    for step in 1..=commits {
        fastrand::Rng::with_seed(step).fill(&mut weights);
        let state = State::new().put("weights", TensorView::vector(&weights));
        run.commit(step, state.put("bias", TensorView::vector(&weights[..2000])))?;
    }
    let memory = run.load(commits)?.info().host_memory_bytes;
    run.close()?;
    Ok([disk(path), memory].map(|bytes| bytes as f64 / 1024.0))
}

/// The median time to open each run, in milliseconds, over interleaved rounds.
fn open_times(paths: [&Path; 2], open: impl Fn(&Path) -> Result<Run>) -> Result<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (path, times) in paths.iter().zip(&mut times) {
            let started = Instant::now();
            let _run = open(path)?;
            times.push(started.elapsed());
        }
    }
    Ok(times.map(|mut times| times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1e3))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
    let (short, long) = (folder.path().join("short"), folder.path().join("long"));
    let (early, late) = (train(&short, 100)?, train(&long, 10_000)?);
    let rows = [
        ("size on disk, KiB", [early[0], late[0]]),
        ("writer's memory, KiB", [early[1], late[1]]),
        ("open to write, ms", open_times([&short, &long], |path| Run::open(path))?),
        ("open to read, ms", open_times([&short, &long], |path| Run::open_readonly(path))?),
    ];
    println!("{:<22}{:>10}{:>10}{:>8}", "after commits", 100, 10_000, "ratio");
    for (name, [early, late]) in rows {
        println!("{name:<22}{early:>10.1}{late:>10.1}{:>8.2}", late / early);
    }
    Ok(())
}
