//! `compress`: smaller, and never another bit.

use std::fs;
use std::path::{Path, PathBuf};

use lastgood::tensor::Source;
use lastgood::{DType, ErrorKind, Options, Retention, Run, State, TensorView};

fn packs(run: &Path) -> Vec<PathBuf> {
    fs::read_dir(run.join("packs")).unwrap().map(|pack| pack.unwrap().path()).collect()
}

fn packed_bytes(run: &Path) -> usize {
    packs(run).iter().map(|pack| pack.metadata().unwrap().len() as usize).sum()
}

fn weights(seed: u64, count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| (rng.f64() - 0.5) as f32).collect()
}

#[test]
fn every_dtype_and_kind_of_content_reads_back_from_any_handle() {
    let folder = tempfile::tempdir().unwrap();
    let run = Options::new().compress(true).open(folder.path()).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let cases: Vec<(DType, Vec<u8>)> = (DType::ALL.iter().flat_map(|&dtype| [0, 3, 255].map(|mask| (dtype, mask))))
        .map(|(dtype, mask)| {
            (dtype, (0..dtype.size() * rng.usize(..(1200 << 10) / dtype.size())).map(|_| rng.u8(..) & mask).collect())
        })
        .collect();
    let state = cases.iter().enumerate().fold(State::new(), |state, (name, (dtype, bytes))| {
        state.put(name.to_string(), TensorView::from_bytes(*dtype, &[bytes.len() / dtype.size()], bytes).unwrap())
    });
    run.commit(1, state).unwrap();
    let reader = Run::open_readonly(folder.path()).unwrap();
    for ((_, tensor), (_, bytes)) in reader.load(1).unwrap().tensors().zip(&cases) {
        assert!(tensor.to_bytes().unwrap() == *bytes);
        let mut part = vec![0; bytes.len() / 2];
        tensor.read(bytes.len() as u64 / 3, &mut part).unwrap();
        assert!(part == bytes[bytes.len() / 3..][..part.len()]);
    }
}

#[test]
fn floats_shrink_survive_compaction_and_show_their_damage() {
    let folder = tempfile::tempdir().unwrap();
    let run = Options::new().compress(true).retention(Retention::new().keep_last(1)).open(folder.path()).unwrap();
    let frozen = weights(0, 100_000);
    for step in 1..=2 {
        let trained = weights(step, 400_000);
        run.commit(
            step,
            State::new().put("frozen", TensorView::vector(&frozen)).put("trained", TensorView::vector(&trained)),
        )
        .unwrap();
    }
    assert!(packed_bytes(folder.path()) < 2_000_000 * 9 / 10);
    let checkpoint = run.load(2).unwrap();
    assert!(checkpoint.tensor("frozen").unwrap().to_vec::<f32>().unwrap() == frozen);

    for pack in packs(folder.path()) {
        let mut bytes = fs::read(&pack).unwrap();
        let in_exponents = bytes.len() - 1000;
        bytes[in_exponents] ^= 4;
        fs::write(pack, bytes).unwrap();
    }
    assert_eq!(checkpoint.tensor("frozen").unwrap().to_bytes().unwrap_err().kind(), ErrorKind::Damage);
}
