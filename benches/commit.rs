//! A 1 GB commit and load, beside a plain write with fsync and a plain read of the same bytes.
//!
//! Run it with `cargo bench -p lastgood-benches --bench commit`. It writes under `target/`, so that it measures a disk.

mod support;

use std::fs::File;
use std::io::{Read, Write};

use lastgood::{Run, State, Tensor, TensorView, Which};
use support::{Result, folder, median, peak_mib, reset_peak_mib, seconds};

const TENSORS: usize = 250;
const TENSOR_BYTES: usize = 4_000_000;
const ROUNDS: usize = 5;
const MAX_RATIO: f64 = 1.1;
const MAX_EXTRA_MIB: f64 = 128.0;

fn main() -> Result<()> {
    let mut state = vec![0; TENSORS * TENSOR_BYTES];
    fastrand::Rng::with_seed(1).fill(&mut state);
    let mut copy = vec![1; state.len()];
    let mut times: [Vec<f64>; 4] = Default::default();
    let mut extra_mib = 0f64;
    for _ in 0..ROUNDS {
        let folder = folder()?;
        let (plain, path) = (folder.path().join("plain"), folder.path().join("run"));
        times[0].push(seconds(|| {
            let mut file = File::create(&plain)?;
            file.write_all(&state)?;
            Ok(file.sync_all()?)
        })?);

        let before = reset_peak_mib()?;
        let run = Run::open(&path)?;
        let tensors = state.chunks(TENSOR_BYTES).enumerate();
        let views = tensors.fold(State::new(), |views, (i, bytes)| views.put(i.to_string(), TensorView::vector(bytes)));
        times[1].push(seconds(|| Ok(run.commit(1, views)?))?);
        extra_mib = extra_mib.max(peak_mib()? - before);
        run.close()?;

        // Each is read twice, and the second, warm read is timed.
        let mut read = || seconds(|| Ok(File::open(&plain)?.read_exact(&mut copy)?));
        times[2].push(read().and_then(|_| read())?);
        copy.fill(0);
        let mut load = || {
            seconds(|| {
                let run = Run::open_readonly(&path)?;
                let checkpoint = run.load(Which::Newest)?;
                Ok(Tensor::read_many(
                    checkpoint.tensors().map(|(_, tensor)| tensor).zip(copy.chunks_mut(TENSOR_BYTES)),
                )?)
            })
        };
        times[3].push(load().and_then(|_| load())?);
        assert!(copy == state, "the load returned other bytes");
    }

    let [write, commit, read, load] = times.map(median);
    let verdict = |met| if met { "met" } else { "MISSED" };
    let ratio = commit / write;
    println!("1 GB in {TENSORS} tensors, median of {ROUNDS} interleaved rounds");
    println!("plain write + fsync  {write:.3} s");
    println!(
        "commit               {commit:.3} s  ratio {ratio:.2}, at most {MAX_RATIO}: {}",
        verdict(ratio <= MAX_RATIO)
    );
    println!("plain read, warm     {read:.3} s");
    println!("open and load, warm  {load:.3} s  ratio {:.2}", load / read);
    println!(
        "extra memory         {extra_mib:.0} MiB, at most {MAX_EXTRA_MIB}: {}",
        verdict(extra_mib <= MAX_EXTRA_MIB)
    );
    Ok(())
}
