//! Several ranks on one run, as threads. The package's tests do the same with processes that are killed.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lastgood::debugger::{Recording, TensorId};
use lastgood::session::Place;
use lastgood::tensor::Source;
use lastgood::{DType, Error, ErrorKind, Gc, Options, Result, Retention, Run, State, TensorView, Value, Which};
use proptest::prelude::*;

use crate::channels::on_ranks;
use crate::runs::{assert_packed, assert_whole, edit, files, noise, place};

fn with_options<T: Send>(size: u32, work: impl Fn(u32, Options) -> T + Sync) -> Vec<T> {
    on_ranks(size, false, &Options::new(), |rank| work(rank.number, rank.options))
}

fn job<T: Send>(path: &Path, size: u32, work: impl Fn(u32, &Run) -> T + Sync) -> Vec<T> {
    with_options(size, |rank, options| work(rank, &options.open(path).unwrap()))
}

fn commit(run: &Run, step: u64) -> Result<()> {
    let (common, own) = (noise(step, 3 << 20), noise(100 * step + u64::from(run.rank()), 50_000));
    let state = State::new().put("common", TensorView::vector(&common)).put("own", TensorView::vector(&own));
    let state = state.set("step", step as i64).set("rank", run.rank());
    if step.is_multiple_of(2) { run.commit_async(step, state)?.wait() } else { run.commit(step, state) }
}

#[test]
fn what_ranks_share_is_written_once_and_each_resumes_its_own() {
    let (_folder, path) = place();
    with_options(3, |_, options| {
        let run = options.retention(Retention::new().keep_last(2)).open(&path).unwrap();
        assert!(run.resume(Which::Newest).unwrap().is_none());
        (1..=4).for_each(|step| commit(&run, step).unwrap());
    });
    assert_packed(&path, 2 * ((3 << 20) + 3 * 50_000));
    job(&path, 4, |rank, run| {
        let checkpoint = run.resume(Which::Newest).unwrap().unwrap();
        let owner = if rank < 3 { rank } else { 0 };
        assert_eq!((checkpoint.step(), checkpoint.rank(), checkpoint.info().world_size), (4, owner, 3));
        assert_eq!(checkpoint.value("rank").unwrap(), &Value::from(owner));
        assert_eq!(checkpoint.tensors().map(|(name, _)| name).collect::<Vec<_>>(), ["common", "own"]);
        assert_eq!(checkpoint.tensor("own").unwrap().to_bytes().unwrap(), noise(400 + u64::from(owner), 50_000));
        assert_eq!(checkpoint.tensor("common").unwrap().to_bytes().unwrap(), noise(4, 3 << 20));
    });
    assert_whole(&path);
    assert!(files(&path.join("inbox")).is_empty());
}

#[test]
fn damage_to_one_ranks_tensor_takes_every_rank_back() {
    let (_folder, path) = place();
    job(&path, 2, |_, run| (1..=2).for_each(|step| commit(run, step).unwrap()));
    let own = noise(201, 50_000);
    let (pack, _) = files(&path.join("packs")).into_iter().find(|(_, bytes)| *bytes == own).unwrap();
    edit(&pack, |bytes| bytes[7] ^= 1);
    assert_eq!(job(&path, 2, |_, run| run.resume(Which::Newest).unwrap().unwrap().step()), [1, 1]);
}

#[test]
fn ranks_out_of_step_all_fail_and_commit_nothing() {
    let (_folder, path) = place();
    for error in job(&path, 3, |rank, run| commit(run, 1 + u64::from(rank == 2)).unwrap_err().to_string()) {
        assert!(error.contains("rank 2: it is committing step 2 while rank 0 is committing step 1"), "{error}");
    }
    assert!(Run::open_readonly(&path).unwrap().steps().unwrap().is_empty());
}

#[test]
fn a_refusal_on_rank_0_reaches_all_and_leaves_them_in_step() {
    let (_folder, path) = place();
    job(&path, 2, |rank, run| {
        commit(run, 3).unwrap();
        assert!(commit(run, 1).unwrap_err().to_string().contains("already has a checkpoint at step 3"));
        let error = run.on_rank_zero(|| run.dataset("missing").map(drop)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert_eq!(run.sessions().start().is_ok(), rank == 0);
        commit(run, 5).unwrap();
        assert_eq!(run.steps().unwrap(), [3, 5]);
    });
}

/// Zeros, until it has been read `reads_left` times.
struct Failing {
    reads_left: AtomicUsize,
}

impl Source for Failing {
    fn size(&self) -> u64 {
        50_000
    }

    fn read(&self, _: u64, out: &mut [u8]) -> Result<()> {
        out.fill(0);
        if self.reads_left.fetch_sub(1, Relaxed) > 0 {
            Ok(())
        } else {
            Err(Error::Invalid("the device fell over".into()))
        }
    }
}

/// A rank's own tensor, which on rank 1 fails after some reads.
fn failing_on_rank_1(rank: u32, own: &[u8], reads: usize) -> State<'_> {
    match rank {
        1 => State::new().put_source("own", DType::U8, &[50_000], Failing { reads_left: reads.into() }),
        _ => State::new().put("own", TensorView::vector(own)),
    }
}

/// The others once waited for a rank that had refused before the first round, and then were out of step.
#[test]
fn a_state_that_one_rank_refuses_fails_on_all_and_leaves_them_in_step() {
    let (_folder, path) = place();
    job(&path, 3, |rank, run| {
        let own = noise(rank.into(), 50_000);
        let names = ["a", if rank == 2 { "a" } else { "b" }];
        let state = names.iter().fold(State::new(), |state, name| state.put(*name, TensorView::vector(&own)));
        assert!(run.commit(1, state).unwrap_err().to_string().contains("two tensors named a"));
        let copied = run.commit_async(2, failing_on_rank_1(rank, &own, 0)).and_then(|pending| pending.wait());
        assert!(copied.unwrap_err().to_string().contains("fell over"));
        commit(run, 3).unwrap();
        assert_eq!(run.steps().unwrap(), [3]);
    });
}

#[test]
fn an_asynchronous_failure_that_only_one_rank_waited_for_leaves_them_in_step() {
    let (_folder, path) = place();
    job(&path, 2, |rank, run| {
        commit(run, 3).unwrap();
        let behind = run.commit_async(1, State::new()).unwrap();
        assert!(rank == 1 || behind.wait().is_err());
        assert!(commit(run, 5).unwrap_err().to_string().contains("the commit of step 1 failed"));
        commit(run, 7).unwrap();
        assert_eq!(run.steps().unwrap(), [3, 7]);
    });
}

#[test]
fn a_write_that_fails_on_one_rank_leaves_no_packs_behind() {
    let (_folder, path) = place();
    job(&path, 3, |rank, run| {
        let own = noise(rank.into(), 50_000);
        assert!(run.commit(1, failing_on_rank_1(rank, &own, 1)).unwrap_err().to_string().contains("fell over"));
    });
    assert_packed(&path, 0);
}

#[test]
fn ranks_that_ask_for_different_checkpoints_are_refused() {
    let (_folder, path) = place();
    job(&path, 2, |rank, run| {
        (1..=2).for_each(|step| commit(run, step).unwrap());
        let error = run.resume(1 + u64::from(rank)).unwrap_err().to_string();
        assert!(error.contains("it is resuming at step 2 while rank 0 is resuming at step 1"), "{error}");
    });
}

#[test]
fn a_rank_is_not_given_a_tensor_that_only_another_committed() {
    let (_folder, path) = place();
    job(&path, 2, |rank, run| {
        run.commit(1, State::new().put(format!("stage{rank}"), TensorView::vector(&[1u8]))).unwrap();
        let checkpoint = run.resume(1).unwrap().unwrap();
        assert_eq!(["stage0", "stage1"].map(|name| checkpoint.tensor(name).is_ok()), [rank == 0, rank == 1]);
    });
}

#[test]
fn a_fork_and_a_gc_keep_every_ranks_state_and_verify_reads_it() {
    let (folder, path) = place();
    job(&path, 2, |_, run| (1..=3).for_each(|step| commit(run, step).unwrap()));
    let fork = folder.path().join("fork");
    Run::open_readonly(&path).unwrap().fork(&fork, 2).unwrap();
    let mut gc = Gc::default();
    gc.retention = Retention::new().keep_last(1);
    for (path, step) in [(&path, 3), (&fork, 2)] {
        Run::gc(path, &gc).unwrap();
        assert_packed(path, (3 << 20) + 2 * 50_000);
        assert_whole(path);
        job(path, 2, |rank, run| {
            let own = run.resume(Which::Newest).unwrap().unwrap().tensor("own").unwrap().to_bytes().unwrap();
            assert_eq!(own, noise(100 * step + u64::from(rank), 50_000));
        });
    }
    let (pack, _) = files(&fork.join("packs")).into_iter().find(|(_, bytes)| *bytes == noise(201, 50_000)).unwrap();
    edit(&pack, |bytes| bytes[7] ^= 1);
    let findings = Run::verify(&fork, |_, _| ()).unwrap().findings;
    assert!(matches!(&findings[..], [it] if it.steps.contains(&2) && it.items.contains("own@1")), "{findings:?}");
}

#[test]
fn a_transport_without_a_background_passes_history_through_the_folder() {
    let (_folder, path) = place();
    on_ranks(3, true, &Options::new(), |rank| {
        let run = rank.options.open(&path).unwrap();
        commit(&run, 1).unwrap();
        run.log(2, [("loss", f64::from(rank.number))]).unwrap();
        // No collective call is made meanwhile.
        while run.timeline().rank(2).scalars("loss").is_err() {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        let own = run.resume(Which::Newest).unwrap().unwrap().tensor("own").unwrap().to_bytes().unwrap();
        assert_eq!(own, noise(100 + u64::from(rank.number), 50_000));
    });
    assert!(files(&path.join("inbox")).is_empty());
}

/// Each rank has a row of each of 50 tensors.
fn rows<'a>(run: &Run, row: &'a [u8]) -> Result<()> {
    let place = || Place::within(&[run.world_size() as usize, row.len()]).at(&[run.rank() as usize, 0]);
    let shard =
        |state: State<'a>, n| state.put_shard(format!("w{n}"), TensorView::new(&[1, row.len()], row).unwrap(), place());
    run.commit(1, (0..50).fold(State::new(), shard))
}

#[test]
fn what_another_rank_than_0_sends_and_receives_in_a_commit_does_not_grow_with_their_number() {
    let [few, many] = [4, 32].map(|size| {
        let (_folder, path) = place();
        on_ranks(size, false, &Options::new(), |rank| {
            let (run, row) = (rank.options.open(&path).unwrap(), noise(rank.number.into(), 64));
            let before = rank.moved.load(Relaxed);
            rows(&run, &row).unwrap();
            rank.moved.load(Relaxed) - before
        })
    });
    assert_eq!(few[1..].iter().max(), many[1..].iter().max());
    assert_eq!(few[0] / 3, many[0] / 31);
}

#[test]
fn a_rank_finds_any_box_among_the_parts_of_the_others_and_can_still_see_the_whole_base() {
    let (_folder, path) = place();
    job(&path, 5, |rank, run| rows(run, &noise(rank.into(), 64)).unwrap());
    let whole = Vec::from_iter((0..5).flat_map(|rank| noise(rank, 64)));
    for size in [2, 5, 7] {
        job(&path, size, |_, run| {
            let checkpoint = run.resume(1).unwrap().unwrap();
            let tensor = checkpoint.tensor("w7").unwrap();
            assert_eq!(tensor.to_bytes().unwrap(), whole);
            assert_eq!(tensor.part(&[3, 60], &[2, 1]).unwrap().to_bytes().unwrap(), [whole[252], whole[316]]);
            assert_eq!((checkpoint.tensors().count(), checkpoint.base().total().entries), (50, 250));
        });
    }
}

#[test]
fn ranks_in_different_folders_are_refused() {
    let (folder, _) = place();
    for opened in with_options(2, |rank, options| options.open(folder.path().join(rank.to_string())).map(drop)) {
        assert!(opened.unwrap_err().to_string().contains("shared file system"));
    }
}

#[test]
fn replay_and_diff_name_the_rank_even_after_a_failure() {
    let (folder, _) = place();
    let [calm, broken] = [1f32, f32::NAN].map(|late| {
        let path = folder.path().join(late.to_string());
        job(&path, 2, |rank, run| {
            for step in 1..=3 {
                let x = [if rank == 1 && step == 3 { late } else { 1.0 }];
                run.record(step, [Recording::new("x", TensorView::vector(&x)).values(true)]).unwrap();
                run.log(step, [("loss", f64::from(x[0]) + f64::from(rank))]).unwrap();
                (step < 3).then(|| commit(run, step).unwrap());
            }
            run.abort().unwrap();
        });
        Run::open_readonly(path).unwrap()
    });
    assert_eq!(calm.timeline().rank(1).scalars("loss").unwrap().values, [2.0; 3]);
    let replay = broken.timeline().replay(&[]).unwrap();
    let hits: Vec<_> = replay.hits.iter().map(|hit| (hit.first.step, hit.first.rank, &*hit.first.name)).collect();
    assert_eq!((hits, replay.last_good), (vec![(3, 1, "x"), (3, 1, "loss")], Some(2)));
    let first = calm.timeline().diff(&broken.timeline()).unwrap().first_difference.unwrap();
    assert_eq!((first.step, first.rank, &*first.name), (3, 1, "x"));
    let recordings = broken.timeline().recordings();
    let values =
        recordings.values(&recordings.latest(TensorId::new("x").rank(1), 3).unwrap().unwrap()).unwrap().unwrap();
    assert!(values.to_vec::<f32>().unwrap()[0].is_nan());
}

/// The elements of a box of a tensor whose elements are their own row-major indices.
fn box_of(whole: &[usize], corner: &[usize], shape: &[usize]) -> Vec<u32> {
    (0..whole.len()).fold(vec![0], |starts, axis| {
        let along =
            |start: u32| (0..shape[axis]).map(move |at| start * whole[axis] as u32 + (corner[axis] + at) as u32);
        starts.into_iter().flat_map(along).collect()
    })
}

#[test]
fn any_box_of_any_sharding_reads_back() {
    let (_folder, path) = place();
    let run = Run::open(path).unwrap();
    // For each axis: its length, where it is cut, and two points that bound the box.
    let axis = (1..90usize).prop_flat_map(|len| (Just(len), 0..=len, 0..=len, 0..=len));
    let config =
        ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(8), ..ProptestConfig::with_cases(48) };
    proptest!(config, |(axes in prop::collection::vec(axis, 0..=3), skip in 0..999usize)| {
        let whole: Vec<_> = axes.iter().map(|axis| axis.0).collect();
        let shards = (0..1 << axes.len()).map(|sides: usize| {
            let side = |(index, &(len, cut, ..)): (usize, &(usize, usize, _, _))| [(0, cut), (cut, len - cut)][sides >> index & 1];
            let (corner, shape): (Vec<_>, Vec<_>) = axes.iter().enumerate().map(side).unzip();
            (box_of(&whole, &corner, &shape), corner, shape)
        });
        let shards: Vec<_> = shards.filter(|shard| !shard.0.is_empty()).collect();
        let state = shards.iter().fold(State::new(), |state, (elements, corner, shape)| {
            state.put_shard("w", TensorView::new(shape, elements).unwrap(), Place::within(&whole).at(corner))
        });
        run.commit(1, state).unwrap();

        let (corner, shape): (Vec<_>, Vec<_>) = axes.iter().map(|&(.., a, b)| (a.min(b), a.abs_diff(b))).unzip();
        let part = run.load(1).unwrap().tensor("w").unwrap().part(&corner, &shape).unwrap();
        prop_assert_eq!(part.to_vec::<u32>().unwrap(), box_of(&whole, &corner, &shape));
        let bytes = part.to_bytes().unwrap();
        let mut tail = vec![0; bytes.len().saturating_sub(skip)];
        part.read((bytes.len() - tail.len()) as u64, &mut tail).unwrap();
        prop_assert!(bytes.ends_with(&tail));
    });
}

#[test]
fn shards_that_leave_a_gap_or_overlap_are_refused() {
    let (_folder, path) = place();
    let run = Run::open(path).unwrap();
    for (second, whole) in [(2, 5), (1, 4), (3, 4)] {
        let shard = |state: State<'static>, at| {
            state.put_shard("w", TensorView::vector(&[1u8, 2]), Place::within(&[whole]).at(&[at]))
        };
        let error = run.commit(1, shard(shard(State::new(), 0), second)).unwrap_err();
        assert!(error.to_string().contains("sharded tensor w: its shards leave a gap or overlap"), "{error}");
    }
}
