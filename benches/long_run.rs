//! What a realistic run costs, and what it costs at ten times the length.
//!
//! The run has 300 tensors of 4 kB, 20 scalars a step and a checkpoint every 1,000 steps. `keep_every` keeps one
//! checkpoint in ten, beside `keep_last(3)` and `keep_best`. With `-- all`, it keeps every one, which needs 14 GB.
//! Each measurement is made in a fresh process, and the two lengths take turns.

mod support;

use std::path::Path;
use std::process::Command;

use lastgood::{Goal, Options, Retention, Run, State, TensorView, Which};
use support::{Result, folder, median, peak_mib, seconds};

const TENSORS: usize = 300;
const TENSOR_BYTES: usize = 4000;
const STEPS_APART: u64 = 1000;
const LENGTHS: [u64; 2] = [1000, 10_000];
const ROUNDS: usize = 7;

/// It is given the run and its `keep_every`, and returns seconds.
type Measure = fn(&Path, u64) -> Result<f64>;

const MEASURES: [(&str, Measure); 4] = [
    ("a commit", |path, every| train(&open(path, every)?, 40)),
    ("open and load a checkpoint", |path, _| seconds(|| load(&Run::open_readonly(path)?))),
    ("show", |path, _| seconds(|| show(path))),
    ("open and resume after a kill", after_a_kill),
];

fn open(path: &Path, every: u64) -> Result<Run> {
    let retention = Retention::new().keep_last(3).keep_every(every).keep_best("scalar/0", Goal::Min);
    Ok(Options::new().retention(retention).open(path)?)
}

/// Returns the mean time of a commit.
fn train(run: &Run, checkpoints: u64) -> Result<f64> {
    let (mut bytes, mut total) = (vec![0; TENSORS * TENSOR_BYTES], 0.0);
    let mut values = Vec::from_iter((0..20).map(|index| (format!("scalar/{index}"), 0.0)));
    let mut step = run.steps()?.pop().unwrap_or(0);
    for _ in 0..checkpoints {
        for _ in 0..STEPS_APART {
            step += 1;
            values.iter_mut().for_each(|(_, value)| *value = fastrand::f32().into());
            // One scalar is always infinite, as a clipping threshold may be.
            values[19].1 = f64::INFINITY;
            run.log(step, &values)?;
        }
        fastrand::fill(&mut bytes);
        let put = |state, (index, part)| State::put(state, format!("layer.{index}.weight"), TensorView::vector(part));
        let state = bytes.chunks(TENSOR_BYTES).enumerate().fold(State::new(), put);
        total += seconds(|| Ok(run.commit(step, state)?))?;
    }
    Ok(total / checkpoints as f64)
}

fn load(run: &Run) -> Result<()> {
    Ok(run.load(Which::Newest)?.tensors().try_for_each(|(_, tensor)| tensor.to_bytes().map(drop))?)
}

fn show(path: &Path) -> Result<()> {
    let status = lastgood_cli::main(None, ["lastgood".as_ref(), "show".as_ref(), path.as_os_str()].map(Into::into));
    if status == 0 { Ok(()) } else { Err("show has failed".into()) }
}

fn after_a_kill(path: &Path, every: u64) -> Result<f64> {
    child(&["kill", &every.to_string()], path)?;
    let mut run = None;
    seconds(|| Ok(run.insert(open(path, every)?).resume(Which::Newest).map(drop)?))
}

/// Returns the last line that it prints.
fn child(arguments: &[&str], path: &Path) -> Result<String> {
    let output = Command::new(std::env::current_exe()?).args(arguments).arg(path).output()?;
    assert!(output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.lines().last().unwrap_or_default().into())
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with('-')));
    if let [name, every, path] = &arguments[..] {
        let (path, every) = (Path::new(path), every.parse()?);
        let Some((_, measure)) = MEASURES.iter().find(|(own, _)| own == name) else {
            let run = open(path, every)?;
            train(&run, 3)?;
            return Ok(rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)?);
        };
        let time = measure(path, every)?;
        println!("{} {}", time * 1e3, peak_mib()?);
        return Ok(());
    }
    let (folder, every) = (folder()?, if arguments == ["all"] { STEPS_APART } else { 10 * STEPS_APART });
    let paths = LENGTHS.map(|length| folder.path().join(length.to_string()));
    paths.iter().zip(LENGTHS).try_for_each(|(path, length)| train(&open(path, every)?, length).map(drop))?;
    println!("{:<30}{:>10}{:>10}{:>7}{:>12}", "ms, after checkpoints", LENGTHS[0], LENGTHS[1], "ratio", "peak, MiB");
    for (name, _) in MEASURES {
        let (mut times, mut peak) = ([Vec::new(), Vec::new()], 0f64);
        for (index, path) in (0..ROUNDS).flat_map(|_| paths.iter().enumerate()) {
            let line = child(&[name, &every.to_string()], path)?;
            let (time, memory) = line.split_once(' ').ok_or("a measurement has failed")?;
            times[index].push(time.parse()?);
            peak = peak.max(memory.parse()?);
        }
        let [short, long] = times.map(median);
        println!("{name:<30}{short:>10.1}{long:>10.1}{:>7.2}{peak:>12.0}", long / short);
    }
    Ok(())
}
