//! A simulation: the real commit and resume on 64, 256 and 1,024 ranks, as threads, over a transport that counts.
//!
//! The state is a 70B Llama with AdamW, sharded by rows. Each row is cut down to one element, so every shard is one
//! chunk. With 1,024 ranks that is nearly so at full size too. It needs about 12 GB of memory.

#[path = "../tests/common/channels.rs"]
mod channels;
mod support;

use std::sync::atomic::Ordering::Relaxed;

use lastgood::session::Place;
use lastgood::{Error, Options, Result, Retention, Run, State, TensorView, Transport, Which};
use rustix::time::{ClockId, clock_gettime};

const SIZES: [u32; 3] = [64, 256, 1024];

/// Each tensor's name and number of rows.
fn tensors() -> Vec<(String, usize)> {
    const LAYER: [(&str, usize); 9] = [
        ("self_attn.q_proj", 8192),
        ("self_attn.k_proj", 1024),
        ("self_attn.v_proj", 1024),
        ("self_attn.o_proj", 8192),
        ("mlp.gate_proj", 28_672),
        ("mlp.up_proj", 28_672),
        ("mlp.down_proj", 8192),
        ("input_layernorm", 8192),
        ("post_attention_layernorm", 8192),
    ];
    let layers = (0..80).flat_map(|layer| LAYER.map(|(name, rows)| (format!("layers.{layer}.{name}"), rows)));
    let ends = [("embed_tokens", 128_256), ("norm", 8192), ("lm_head", 128_256)];
    let weights = layers.chain(ends.map(|(name, rows)| (name.to_owned(), rows)));
    let kinds = ["model", "optimizer/exp_avg", "optimizer/exp_avg_sq"];
    weights.flat_map(|(name, rows)| kinds.map(|kind| (format!("{kind}/{name}.weight"), rows))).collect()
}

/// The bytes that a rank has moved, and its thread's processor time.
#[derive(Clone, Copy, Default)]
struct Cost {
    bytes: u64,
    seconds: f64,
}

fn thread_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The first row of a rank's shard, and how many it has.
fn shard(run: &Run, rows: usize) -> (usize, usize) {
    let (rank, size) = (run.rank() as usize, run.world_size() as usize);
    (rank * rows / size, (rank + 1) * rows / size - rank * rows / size)
}

fn values(run: &Run, step: u64, tensors: &[(String, usize)]) -> Vec<Vec<u64>> {
    let mut random = fastrand::Rng::with_seed(step << 32 | u64::from(run.rank()));
    tensors.iter().map(|(_, rows)| (0..shard(run, *rows).1).map(|_| random.u64(..)).collect()).collect()
}

fn commit(run: &Run, step: u64, tensors: &[(String, usize)], values: &[Vec<u64>]) -> Result<()> {
    let state = tensors.iter().zip(values).fold(State::new(), |state, ((name, rows), own)| {
        state.put_shard(name, TensorView::vector(own), Place::within(&[*rows]).at(&[shard(run, *rows).0]))
    });
    run.commit(step, state.set("seed", run.rank()))
}

fn resume(run: &Run, tensors: &[(String, usize)], values: &[Vec<u64>]) -> Result<()> {
    let restored = run.resume_with(Which::Newest, |checkpoint| {
        for ((name, rows), expected) in tensors.iter().zip(values) {
            let (first, count) = shard(run, *rows);
            assert_eq!(checkpoint.tensor(name)?.part(&[first], &[count])?.to_vec::<u64>()?, *expected);
        }
        Ok(())
    });
    restored.map(drop)
}

/// Each rank's cost of a commit that replaces an earlier one, and of a resume.
fn simulate(size: u32, tensors: &[(String, usize)]) -> support::Result<Vec<[Cost; 2]>> {
    let (folder, options) = (support::folder()?, Options::new().retention(Retention::new().keep_last(1)));
    let costs = channels::on_ranks(size, false, &options, |rank| {
        let measure = |work: &dyn Fn() -> Result<()>| {
            let (bytes, seconds) = (rank.moved.load(Relaxed), thread_seconds());
            work().map(|()| Cost { bytes: rank.moved.load(Relaxed) - bytes, seconds: thread_seconds() - seconds })
        };
        let run = rank.options.open(folder.path().join("run"))?;
        commit(&run, 1, tensors, &values(&run, 1, tensors))?;
        let second = values(&run, 2, tensors);
        Ok([measure(&|| commit(&run, 2, tensors, &second))?, measure(&|| resume(&run, tensors, &second))?])
    });
    Ok(costs.into_iter().collect::<Result<_>>()?)
}

fn main() -> support::Result<()> {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )?;
    println!(
        "| Ranks | Call | Rank 0: MB moved | Rank 0: CPU seconds | Others: most kB moved | Others: median CPU ms |"
    );
    println!("|---|---|---|---|---|---|");
    for size in SIZES {
        let costs = simulate(size, &tensors())?;
        for (index, call) in ["commit", "resume"].into_iter().enumerate() {
            let (first, others) = (costs[0][index], costs[1..].iter().map(|own| own[index]));
            let (bytes, seconds) = (others.clone().map(|it| it.bytes).max(), others.map(|it| it.seconds).collect());
            println!(
                "| {size} | {call} | {:.1} | {:.2} | {:.0} | {:.1} |",
                first.bytes as f64 / 1e6,
                first.seconds,
                bytes.unwrap_or(0) as f64 / 1e3,
                1e3 * support::median(seconds)
            );
        }
    }
    println!("Peak memory, of all ranks together: {:.0} MiB", support::peak_mib()?);
    Ok(())
}
