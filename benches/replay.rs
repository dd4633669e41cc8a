//! Opens and replays a million tensor records, beside the time that it took to record them.
//!
//! Run it with `cargo bench -p lastgood-benches --bench replay`. Each replay has a process of its own, so that the peak
//! memory is its own, and a run a tenth as long shows how that grows.

mod support;

use std::env;
use std::process::Command;
use std::time::Instant;

use lastgood::debugger::{Recording, TensorRecord, Watchpoint};
use lastgood::{Run, TensorView};
use support::{Result, peak_mib};

const LAYERS: u64 = 250;

fn main() -> Result<()> {
    if let [_, flag, path, set] = &env::args().collect::<Vec<_>>()[..]
        && flag == "--replay"
    {
        return replay(path, set);
    }
    for steps in [200, 2000] {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let started = Instant::now();
        record(&Run::open(folder.path())?, steps)?;
        println!("{} records, recorded in {:.2} s", steps * LAYERS * 2, started.elapsed().as_secs_f64());
        for set in ["overflow", "recommended"] {
            let status = Command::new(env::current_exe()?).arg("--replay").arg(folder.path()).arg(set).status()?;
            assert!(status.success(), "the replay failed");
        }
    }
    Ok(())
}

/// Records a weight and an activation for each layer. The last step is all NaN.
fn record(run: &Run, steps: u64) -> Result<()> {
    for step in 1..=steps {
        let values = [if step == steps { f32::NAN } else { step as f32 }; 16];
        let tensors = (0..LAYERS).flat_map(|layer| {
            [("mlp.weight", TensorRecord::PARAMETER), ("act", "ReLU")]
                .map(|(name, op)| Recording::new(format!("blocks.{layer}.{name}"), TensorView::vector(&values)).op(op))
        });
        run.record(step, tensors)?;
    }
    Ok(run.close()?)
}

fn replay(path: &str, set: &str) -> Result<()> {
    let watchpoints = if set == "recommended" { Watchpoint::recommended() } else { Vec::new() };
    let started = Instant::now();
    let replay = Run::open_readonly(path)?.timeline().replay(&watchpoints)?;
    let seconds = started.elapsed().as_secs_f64();
    assert_eq!(replay.first_bad_step, Some(replay.records / LAYERS / 2), "the replay missed the NaN");
    let mib = peak_mib()?;
    println!("  open and replay, {set:<11}  {seconds:.2} s  peak memory {mib:.0} MiB");
    Ok(())
}
