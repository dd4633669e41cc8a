//! The library's hot paths, for comparing a change with what was before: `cargo bench -p lastgood-benches --bench hot_paths`.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use lastgood::exchange::DatasetImport;
use lastgood::{Options, State, Tensor, TensorView, Which};

const ELEMENTS: usize = 4 << 20;

fn main() {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    // In memory where there is such a place, so that the code is measured and not the disk.
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let mut weights: Vec<f32> = (0..ELEMENTS).map(|_| fastrand::f32() - 0.5).collect();

    let mut group = criterion.benchmark_group("tensors");
    group.throughput(Throughput::Bytes(4 * ELEMENTS as u64));
    group.bench_function("summarise", |bench| bench.iter(|| TensorView::vector(&weights).summarise()));
    for (name, compress) in [("raw", false), ("compressed", true)] {
        let run = Options::new().compress(compress).open(folder.path().join(name)).unwrap();
        let commit = |weights: &mut [f32]| {
            weights.iter_mut().step_by(1 << 16).for_each(|weight| *weight = fastrand::f32());
            run.commit(1, State::new().put("w", TensorView::vector(weights))).unwrap();
        };
        commit(&mut weights);
        group.bench_function(format!("commit {name}"), |bench| bench.iter(|| commit(&mut weights)));
        let tensor = run.load(Which::Newest).unwrap().tensor("w").unwrap().clone();
        group.bench_function(format!("read {name}"), |bench| {
            bench.iter(|| Tensor::read_many([(&tensor, bytemuck::cast_slice_mut(&mut weights))]).unwrap());
        });
    }
    group.finish();

    let (run, text) = (Options::new().open(folder.path().join("run")).unwrap(), folder.path().join("data"));
    let line: String = (1..40).map(|index| format!(" {}:{}", 37 * index, fastrand::f32())).collect();
    std::fs::write(&text, format!("1{line}\n").repeat(5000)).unwrap();
    criterion.bench_function("import 5,000 LIBSVM rows", |bench| {
        bench.iter(|| {
            let folder = tempfile::tempdir_in(folder.path()).unwrap();
            Options::new().open(folder.path()).unwrap().import_dataset("data", &text, &DatasetImport::new()).unwrap();
        });
    });
    let mut cursor = run.import_dataset("data", &text, &DatasetImport::new()).unwrap().dataset.cursor(0);
    criterion.bench_function("shuffled batch of 256", |bench| bench.iter(|| cursor.next_batch(256).unwrap()));
    let mut steps = 0..;
    criterion.bench_function("log one scalar", |bench| {
        bench.iter(|| run.log(steps.next().unwrap_or(0), [("loss", black_box(0.5))]).unwrap());
    });
    criterion.final_summary();
}
