//! Tensors that are declared as the same on all ranks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lastgood::tensor::Source;
use lastgood::{DType, ErrorKind, Options, Result, Run, State, TensorView, Warning, Which};

use crate::channels::on_ranks;
use crate::runs::{assert_packed, assert_whole, noise, place};

const SIZES: [usize; 4] = [5 << 20, 0, 1000, (19 << 20) + 17];

/// Counts the bytes that are read.
struct Counted<'a>(&'a [u8], &'a AtomicU64);

impl Source for Counted<'_> {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.1.fetch_add(out.len() as u64, Relaxed);
        self.0.read(offset, out)
    }
}

fn weights() -> Vec<Vec<u8>> {
    (0..).zip(SIZES).map(|(seed, size)| noise(seed, size)).collect()
}

fn state<'a>(weights: &'a [Vec<u8>], read: &'a AtomicU64) -> State<'a> {
    weights.iter().enumerate().fold(State::new(), |state, (number, bytes)| {
        let name = format!("w{number}");
        state.put_source(&name, DType::U8, &[bytes.len()], Counted(bytes, read)).replicated(name)
    })
}

fn assert_resumes(run: &Run, weights: &[Vec<u8>]) {
    let checkpoint = run.resume(Which::Newest).unwrap().unwrap();
    for (number, bytes) in weights.iter().enumerate() {
        assert!(checkpoint.tensor(&format!("w{number}")).unwrap().to_bytes().unwrap() == *bytes);
    }
}

#[test]
fn each_rank_reads_only_its_share() {
    let ((_folder, path), weights, total) = (place(), weights(), SIZES.iter().sum::<usize>() as u64);
    let read = on_ranks(4, false, &Options::new(), |rank| {
        let (run, read, own) = (rank.options.open(&path).unwrap(), AtomicU64::new(0), [rank.number]);
        run.commit_async(1, state(&weights, &read).put("own", TensorView::vector(&own))).unwrap().wait().unwrap();
        assert_resumes(&run, &weights);
        assert_eq!(
            run.timeline().rank(run.rank()).load(1).unwrap().tensor("own").unwrap().to_vec::<u32>().unwrap(),
            own
        );
        assert!(run.take_warnings().is_empty());
        read.into_inner()
    });
    assert!(read.iter().all(|bytes| bytes.abs_diff(total / 4) < 2 << 20), "{read:?}");
    assert_packed(&path, total);
    assert_whole(&path);
}

#[test]
fn replicas_that_differ_or_that_a_rank_has_not_declared_are_stored_for_each() {
    let (_folder, path) = place();
    on_ranks(3, false, &Options::new(), |rank| {
        let (run, read, mut weights) = (rank.options.open(&path).unwrap(), AtomicU64::new(0), weights());
        weights[2][9] ^= u8::from(rank.number == 2);
        run.commit(1, state(&weights, &read)).unwrap();
        assert_resumes(&run, &weights);
        match &run.take_warnings()[..] {
            [Warning::UnequalReplicas { rank: 2, tensor, .. }] => assert_eq!((run.rank(), &**tensor), (0, "w2")),
            others => assert!(others.is_empty() && run.rank() > 0),
        }
        for (step, undeclared) in [(2, 0), (3, 1)] {
            let plain = State::new().put("w0", TensorView::vector(&weights[0]));
            let own = if rank.number == undeclared { plain } else { state(&weights, &read) };
            run.commit_async(step, own).unwrap().wait().unwrap();
            assert_resumes(&run, &weights[..if rank.number == undeclared { 1 } else { 4 }]);
        }
    });
}

#[test]
fn the_check_names_the_rank_and_the_tensor_with_one_wrong_bit() {
    let (_folder, path) = place();
    on_ranks(3, false, &Options::new().check_replicas(true), |rank| {
        let (run, read, mut weights) = (rank.options.open(&path).unwrap(), AtomicU64::new(0), weights());
        run.commit(1, state(&weights, &read)).unwrap();
        weights[3][19 << 20] ^= u8::from(rank.number == 0);
        let error = run.commit(2, state(&weights, &read)).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Damage && error.to_string().starts_with("rank 0: its replica of w3"),
            "{error}"
        );
        let error = run.commit(2, State::new().replicated("missing")).unwrap_err();
        assert!(error.to_string().contains("missing is declared as replicated"), "{error}");
        assert_eq!(run.steps().unwrap(), [1]);
    });
}
