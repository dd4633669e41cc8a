//! Each kind of work at its usual size and at ten times that. Each case runs in its own process.
//!
//! Run it with `cargo bench -p lastgood-benches --bench growth`, or with `-- tensors` and the like. It needs 11 GB of memory and of disk.

mod support;

use std::path::Path;
use std::process::Command;

use lastgood::{Run, State, Summary, Tensor, TensorView, Which};
use support::{Result, folder, median, peak_mib, reset_peak_mib, seconds};

/// Returns the seconds to write and to read.
type Case = fn(&Path, usize) -> Result<(f64, f64)>;

const CASES: [(&str, usize, Case); 6] = [
    ("megabytes", 1000, |path, count| commit(path, count / 4, 4_000_000)),
    ("tensors", 10_000, |path, count| commit(path, count, 10_000)),
    ("scalars", 1_000_000, scalars),
    ("names", 500, names),
    ("checkpoints", 100, checkpoints),
    ("runs", 100, runs),
];

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    for (name, usual, case) in CASES.into_iter().filter(|(name, ..)| args.first().is_none_or(|only| only == name)) {
        if let Some(count) = args.get(1) {
            let (write, read) = case(folder()?.path(), count.parse()?)?;
            println!("{count:>8} {name:<11}  write {write:.3} s  read {read:.3} s");
            continue;
        }
        for count in [usual, 10 * usual] {
            assert!(Command::new(std::env::current_exe()?).args([name, &count.to_string()]).status()?.success());
        }
    }
    Ok(())
}

fn commit(path: &Path, tensors: usize, size: usize) -> Result<(f64, f64)> {
    let mut bytes = vec![0; tensors * size];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let (run, hash) = (Run::open(path)?, twox_hash::XxHash3_64::oneshot(&bytes));
    let views = bytes.chunks(size).enumerate();
    let state = views.fold(State::new(), |state, (index, part)| {
        state.put(format!("layer.{index}.weight"), TensorView::vector(part))
    });
    let before = reset_peak_mib()?;
    let write = seconds(|| Ok(run.commit(1, state)?))?;
    println!("{:>8.0} MiB of extra memory for the commit of", peak_mib()? - before);
    run.close()?;
    bytes.fill(0);
    let read = seconds(|| {
        let run = Run::open_readonly(path)?;
        let checkpoint = run.load(Which::Newest)?;
        Ok(Tensor::read_many(checkpoint.tensors().map(|(_, tensor)| tensor).zip(bytes.chunks_mut(size)))?)
    })?;
    assert_eq!(twox_hash::XxHash3_64::oneshot(&bytes), hash);
    Ok((write, read))
}

fn scalars(path: &Path, count: usize) -> Result<(f64, f64)> {
    let run = Run::open(path)?;
    let write = seconds(|| {
        (0..count as u64).try_for_each(|step| run.log(step, [("loss", step as f64)]))?;
        Ok(run.close()?)
    })?;
    let read = seconds(|| {
        assert!(Run::open_readonly(path)?.scalars("loss")?.values.into_iter().eq((0..count).map(|step| step as f64)));
        Ok(())
    })?;
    Ok((write, read))
}

/// 2,000 steps of 5 ms, with this many scalars each. It also compares the slowest call with the median one.
fn names(path: &Path, count: usize) -> Result<(f64, f64)> {
    let (run, mut calls) = (Run::open(path)?, Vec::new());
    let mut values = Vec::from_iter((0..count).map(|index| (format!("grad_norm/layers.{index}.weight"), 0.0)));
    for step in 1..=2000 {
        values.iter_mut().for_each(|(_, value)| *value = fastrand::f32().into());
        calls.push(seconds(|| Ok(run.log(step, &values)?))?);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    run.close()?;
    let (write, worst) = (calls.iter().sum(), calls.iter().copied().fold(0.0, f64::max));
    println!("{:>8.1} times the median is the slowest call, with", worst / median(calls));
    Ok((write, seconds(|| Ok(Run::open_readonly(path)?.scalars(&values[0].0).map(drop)?))?))
}

/// Checkpoints of 20 tensors. Reading is an open and a resume.
fn checkpoints(path: &Path, count: usize) -> Result<(f64, f64)> {
    let (run, mut bytes) = (Run::open(path)?, vec![0; 20 * 8192]);
    let write = seconds(|| {
        for step in 1..=count as u64 {
            fastrand::fill(&mut bytes);
            let views = bytes.chunks(8192).enumerate();
            run.commit(
                step,
                views.fold(State::new(), |state, (index, part)| state.put(index.to_string(), TensorView::vector(part))),
            )?;
        }
        Ok(run.close()?)
    })?;
    let read = seconds(|| {
        let checkpoint = Run::open(path)?.resume(Which::Newest)?;
        assert_eq!(checkpoint.map(|checkpoint| checkpoint.step()), Some(count as u64));
        Ok(())
    })?;
    Ok((write, read))
}

/// Reading is what `lastgood ls` does for each run.
fn runs(path: &Path, count: usize) -> Result<(f64, f64)> {
    let mut paths = (0..count).map(|index| path.join(index.to_string()));
    let write = seconds(|| Ok(paths.clone().try_for_each(|path| Run::open(path)?.commit(7, State::new()))?))?;
    let read =
        seconds(|| Ok(paths.try_for_each(|path| Summary::read(path).map(|summary| assert_eq!(summary.step, 7)))?))?;
    Ok((write, read))
}
