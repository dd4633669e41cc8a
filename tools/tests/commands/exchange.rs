//! `import` and `export` of tensors and scalars.

use std::fs;
use std::path::PathBuf;

use lastgood::{Checkpoint, DType, Which};
use tempfile::{TempDir, tempdir};

use super::*;

/// A checkpoint is readable for as long as its run is open.
type Opened = (Run, Checkpoint);

fn newest(run: PathBuf) -> Opened {
    let run = Run::open_readonly(run).unwrap();
    let checkpoint = run.load(Which::Newest).unwrap();
    (run, checkpoint)
}

fn contents((_, checkpoint): &Opened) -> Vec<(String, DType, Vec<usize>, Vec<u8>)> {
    let tensors =
        checkpoint.tensors().map(|(name, x)| (name.into(), x.dtype(), x.shape().into(), x.to_bytes().unwrap()));
    let mut tensors: Vec<(String, _, _, _)> = tensors.collect();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    tensors
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|x| x.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A folder with a run whose model has a tensor of several pieces, a number and an empty tensor.
fn trained() -> TempDir {
    let dir = tempdir().unwrap();
    let run = Run::open(dir.path().join("run")).unwrap();
    let weights: Vec<f32> = (0..1_200_000).map(|index| index as f32).collect();
    let state = State::new()
        .put("model/odd", TensorView::vector(&[1u8, 2, 3]))
        .put("model/h.0/weight", TensorView::new(&[1000, 1200], &weights).unwrap())
        .put("model/count", TensorView::new(&[], &[7i64]).unwrap())
        .put("model/none", TensorView::new::<f64>(&[0, 2], &[]).unwrap())
        .put("half", TensorView::from_bytes(DType::BF16, &[1], &[0x80, 0x3f]).unwrap())
        .put("odd/../../name", TensorView::vector(&[1u8]));
    run.log(5, [("loss", 0.5), ("rate", 0.25)]).unwrap();
    run.commit(5, state).unwrap();
    run.close().unwrap();
    fs::create_dir(dir.path().join("out")).unwrap();
    dir
}

#[test]
fn the_samples_give_their_facts() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/samples");
    if !samples.is_dir() {
        return eprintln!("skipped: no samples in {}", samples.display());
    }
    let dir = tempdir().unwrap();
    std::os::unix::fs::symlink(samples, dir.path().join("samples")).unwrap();
    let import = |file: &str| {
        lastgood(dir.path(), &format!("import runs/{file} samples/{file}"), 0);
        newest(dir.path().join("runs").join(file))
    };
    let ints = |(_, checkpoint): &Opened, name: &str| {
        let tensor = checkpoint.tensor(name).unwrap();
        (tensor.shape().to_vec(), tensor.to_vec::<i64>().unwrap())
    };
    for name in ["c-order", "f-order"] {
        let expected = (vec![2, 3, 4], (0..24).map(|index| index / 4 + 1).collect());
        assert_eq!(ints(&import(&format!("numpy/{name}.npy")), name), expected);
    }
    assert_eq!(import("numpy/plain.npy").1.tensor("plain").unwrap().to_vec::<f64>().unwrap(), [1.0, 3.5, -6.0, 2.3]);
    for file in ["numpy/uncompressed.npz", "numpy/compressed.npz"] {
        let checkpoint = import(file);
        let floats = checkpoint.1.tensor("floats").unwrap();
        assert_eq!(ints(&checkpoint, "ints"), (vec![4], vec![1, 2, 3, 4]));
        assert_eq!((floats.shape(), floats.to_vec::<f64>().unwrap()), (&[2, 1][..], vec![1.0, 2.0]));
    }
    let pair = import("numpy/test.npz");
    assert_eq!([ints(&pair, "x").1, ints(&pair, "x_plus_one").1], [Vec::from_iter(0..10), Vec::from_iter(1..11)]);
    let (shape, codes) = ints(&import("safetensors/jfk-codes.safetensors"), "codes");
    assert_eq!((&shape[..], &codes[..4]), (&[1, 2, 828][..], &[865, 62, 408, 408][..]));
    assert_eq!((codes.iter().min(), codes.iter().max(), codes.iter().sum::<i64>()), (Some(&0), Some(&1023), 960_640));

    let sparse = report(dir.path(), "import sparse samples/numpy/csr.npz", 0);
    assert_eq!(["rows", "columns", "entries"].map(|field| &sparse[field]), [3, 6, 5]);
    assert_has(&lastgood(dir.path(), "import no samples/numpy/csr.npz --as tensors", 2).1, &["as a data set"]);
    assert_has(&lastgood(dir.path(), "import no samples/numpy/structured.npy", 2).1, &["records with named fields"]);
    assert!(!dir.path().join("no").exists());
}

#[test]
fn a_part_comes_back_from_each_format() {
    let dir = trained();
    let mut model = contents(&newest(dir.path().join("run")));
    model.retain(|(name, ..)| name.starts_with("model/"));
    let exports = [
        ("m.npz", "m.npz"),
        ("M.SAFETENSORS", "M.SAFETENSORS"),
        ("model.safetensors --max-shard-size 1MB", ""),
        ("m.safetensors.index.json", "m.safetensors.index.json"),
    ];
    for (number, (export, file)) in exports.iter().enumerate() {
        assert_eq!(report(dir.path(), &format!("export run out/{export} --key model"), 0)["tensor_count"], 4);
        lastgood(dir.path(), &format!("import back{number} out/{file} --key model"), 0);
        assert!(contents(&newest(dir.path().join(format!("back{number}")))) == model, "{export}");
    }
    lastgood(dir.path(), "export run out/w.npy --key model/h.0/weight", 0);
    lastgood(dir.path(), "import one out/w.npy --key model/h.0/weight", 0);
    assert!(contents(&newest(dir.path().join("one"))) == model[1..2]);
    assert_eq!(report(dir.path(), "import rows out/w.npy --dataset train", 0)["rows"], 1000);
}

#[test]
fn shards_replace_the_single_file_that_loaders_would_prefer() {
    let dir = trained();
    lastgood(dir.path(), "export run out/model.safetensors --key model --max-shard-size 1GB", 0);
    assert_eq!(names_in(&dir.path().join("out")), ["model.safetensors"]);
    assert_has(&lastgood(dir.path(), "export run out/model.safetensors.index.json", 2).1, &["would be loaded instead"]);
    let sharded = report(dir.path(), "export run out/model.safetensors --key model --max-shard-size 1MB", 0);
    let shards = [1, 2, 3].map(|number| format!("model-0000{number}-of-00003.safetensors"));
    assert_eq!(names_in(&dir.path().join("out")), [&shards[..], &["model.safetensors.index.json".into()]].concat());
    assert_eq!(sharded["files"][3], "out/model.safetensors.index.json");

    std::os::unix::fs::symlink("elsewhere", dir.path().join("link.safetensors")).unwrap();
    assert_has(&lastgood(dir.path(), "export run link.safetensors --max-shard-size 1MB", 2).1, &["not a regular file"]);
}

#[test]
fn a_refused_export_changes_no_file() {
    let dir = trained();
    fs::write(dir.path().join("out/a.npz"), "earlier").unwrap();
    for (line, cause) in [
        ("a.npz --key half", "NumPy has no bfloat16"),
        ("a.npy --key half", "NumPy has no bfloat16"),
        ("a.npz --key odd", "not a safe name"),
        ("a.npy --key model", "there are 4"),
        ("a.npz --key mode", "half, model, odd"),
        ("a.npz --step 4", "5"),
        ("a.npz --rank 1", "rank 1 had no part"),
        ("a.npz --max-shard-size 1", "only safetensors"),
        ("a.npz --scalar loss", "is for scalars"),
        ("a.npz --dataset train", "LIBSVM"),
        ("a.csv --key model", "are for tensors"),
        ("a.pt", "needs Python"),
        ("a.safetensor", ".safetensors"),
    ] {
        assert_has(&lastgood(dir.path(), &format!("export run out/{line}"), 2).1, &[cause]);
    }
    assert_eq!(names_in(&dir.path().join("out")), ["a.npz"]);
    assert_eq!(fs::read(dir.path().join("out/a.npz")).unwrap(), b"earlier");
}

#[test]
fn an_import_never_replaces_a_checkpoint() {
    let dir = trained();
    lastgood(dir.path(), "export run half.safetensors --key half", 0);
    for step in ["", " --step 4", " --step 5"] {
        assert_has(&lastgood(dir.path(), &format!("import run half.safetensors{step}"), 2).1, &["at step 5"]);
    }
    assert_has(&lastgood(dir.path(), "import run half.safetensors --step 6", 0).0, &["1 tensor as step 6"]);
    let run = Run::open_readonly(dir.path().join("run")).unwrap();
    assert_eq!([5, 6].map(|step| run.load(step).unwrap().tensors().count()), [6, 1]);
}

#[test]
fn bad_files_are_refused_by_cause_and_leave_no_run() {
    let dir = trained();
    let read = |name: &str| {
        lastgood(dir.path(), &format!("export run {name} --key model/count"), 0);
        fs::read(dir.path().join(name)).unwrap()
    };
    let (whole, mut flipped) = (read("out/whole.safetensors"), read("whole.npz"));
    let seven = flipped.windows(9).position(|bytes| bytes == b"\n\x07\0\0\0\0\0\0\0").unwrap();
    flipped[seven + 1] = 8;
    let index = |name: &str, shard: &str| serde_json::json!({"weight_map": {name: shard}}).to_string().into_bytes();
    let header = |json: &str| [&json.len().to_le_bytes(), json.as_bytes()].concat();
    let absolute = dir.path().join("out/whole.safetensors");
    for (name, bytes, cause) in [
        ("a.safetensors", whole[..whole.len() - 1].to_vec(), "is cut short"),
        ("a.safetensors", [&whole[..], b"x"].concat(), "past its end"),
        ("a.safetensors", vec![0xff; 16], "not a safetensors file"),
        ("a.safetensors", Vec::new(), "not a safetensors file"),
        ("a.safetensors", b"version https://".to_vec(), "git lfs pull"),
        ("a.safetensors", header("{}"), "no tensors"),
        ("a.safetensors", header(r#"{"x":{"dtype":"F32","shape":[2],"data_offsets":[0,0]}}"#), "malformed"),
        ("a.safetensors", header(r#"{"x":{"dtype":"F4","shape":[0],"data_offsets":[0,0]}}"#), "type F4"),
        ("a.safetensors.index.json", index("count", "../out/whole.safetensors"), "outside its folder"),
        ("a.safetensors.index.json", index("count", absolute.to_str().unwrap()), "outside its folder"),
        ("a.safetensors.index.json", index("count", "gone.safetensors"), "gone.safetensors does not exist"),
        ("a.safetensors.index.json", index("other", "whole.safetensors"), "does not have"),
        ("a.npz", flipped, "array \"count\""),
        ("a.npz", whole.clone(), "not a whole .npz"),
        ("a.ckpt", Vec::new(), "needs Python"),
    ] {
        fs::write(dir.path().join("out").join(name), bytes).unwrap();
        assert_has(&lastgood(dir.path(), &format!("import new out/{name}"), 2).1, &[cause]);
        assert!(!dir.path().join("new").exists());
    }
}

#[test]
fn a_table_with_steps_holds_scalars_unless_told_otherwise() {
    let dir = trained();
    for file in ["a.csv", "a.jsonl", "board --format tensorboard"] {
        assert_eq!(report(dir.path(), &format!("export run out/{file} --scalar loss"), 0)["value_count"], 1);
        let file = file.split(' ').next().unwrap();
        assert_eq!(report(dir.path(), &format!("import back/{file} out/{file}"), 0)["names"][0], "loss");
        let series = Run::open_readonly(dir.path().join("back").join(file)).unwrap().scalars("loss").unwrap();
        assert_eq!((series.steps, series.values), (vec![5], vec![0.5]));
    }
    fs::write(dir.path().join("t.csv"), "step,y\n1,2\n").unwrap();
    assert_has(&lastgood(dir.path(), "import table t.csv", 0).0, &["1 scalar with 1 value: y"]);
    assert_eq!(report(dir.path(), "import table t.csv --as dataset", 0)["rows"], 1);
    assert_has(&lastgood(dir.path(), "import table t.csv --key model", 2).1, &["are for tensors"]);
}
