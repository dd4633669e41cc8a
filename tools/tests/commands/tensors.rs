//! `tensor` and `diff`.

use std::path::Path;

use lastgood::debugger::Recording;
use lastgood::{Options, State, TensorView, Value};
use serde_json::json;

use crate::{assert_has, lastgood, report};

/// Trains to step `last`. From step 40 on, `nudge` changes one element of `out` and of `kept`.
fn train(path: &Path, last: u64, nudge: fn(f32) -> f32) {
    let run = Options::new().config(Value::map([("steps", last as f64)])).open(path).unwrap();
    for step in 1..=last {
        let input = [1.0, 3.0, 7.0, 0.0].map(|x: f32| x * step as f32);
        let mut out = input;
        out[1] = if step >= 40 { nudge(out[1]) } else { out[1] };
        let record = |name, values| Recording::new(name, TensorView::new(&[2, 2], values).unwrap());
        run.record(step, [record("in", &input), record("out", &out), record("kept", &out).values(true)]).unwrap();
        run.log(step, [("loss", 1.0 / step as f64)]).unwrap();
        if step % 20 == 0 {
            run.commit(step, State::new().put("weights", TensorView::vector(&out))).unwrap();
        }
    }
}

#[test]
fn tensor_shows_records_and_checkpoints() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    train(&folder.join("a"), 41, |x| x);
    assert_has(&lastgood(folder, "tensor a", 0).0, &["Recorded at step 41", "out", "Checkpoint of step 40", "weights"]);
    assert_eq!(report(folder, "tensor a out", 0)["stats"]["max"], 287.0);
    assert_eq!(report(folder, "tensor a kept --step 2 --slice [:,0]", 0)["slice"]["values"], json!([2.0, 14.0]));
    assert_eq!(report(folder, "tensor a out --step good", 0)["step"], 40);
    let change = report(folder, "tensor a kept --compare --tolerance 0.5 --slice [:,:]", 0);
    assert_eq!(change["slice"]["values"], json!([[0.0, 0.0], [7.0, 0.0]]));
    assert_has(&lastgood(folder, "tensor a weights --compare --histogram", 0).0, &["since step 20", "140", "█"]);
    for (line, advice) in [
        ("out --histogram", "values=True"),
        ("out --step 99", "1, 2, 3"),
        ("nope", "in, kept, out, weights"),
        ("out --rank 3", "--slot 0 --rank 0"),
        ("kept --slice [0]", "one item for each axis"),
        ("kept --step 1 --compare", "no earlier step"),
    ] {
        assert_has(&lastgood(folder, &format!("tensor a {line}"), 2).1, &[advice]);
    }
}

#[test]
fn diff_finds_one_unit_in_the_last_place() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    train(&folder.join("a"), 45, |x| x);
    train(&folder.join("b"), 50, f32::next_up);
    let first = |options: &str| {
        let first = &report(folder, &format!("diff a b{options}"), 1)["first_difference"];
        json!([first["step"], first["name"], first["by"]])
    };
    assert_eq!(first(""), json!([40, "out", "hash"]));
    assert_eq!(first(" --tolerance 1e-9"), json!([40, "out", "stats"]));
    assert_eq!(first(" --tolerance 5e-6"), json!([40, "kept", "values"]));
    let (out, _) = lastgood(folder, "diff a b --tolerance 1e-3", 0);
    assert_has(&out, &["Within", "6 tensors with unequal bits", "a ends at step 45, and b at step 50", "steps"]);
    assert_eq!(report(folder, "diff a a", 0)["first_difference"], json!(null));
}

#[test]
fn diff_reads_scalars_and_checkpoints_and_needs_something_shared() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for (name, scalar, loss, weight) in [("a", "loss", 1.0, 1), ("b", "loss", 2.0, 2), ("c", "cost", 2.0, 2)] {
        let run = Options::new().open(folder.join(name)).unwrap();
        run.log(1, [(scalar, loss)]).unwrap();
        run.commit(1, State::new().put("weights", TensorView::vector(&[weight]))).unwrap();
    }
    assert_has(&lastgood(folder, "diff a b", 1).0, &["step 1, in scalar loss"]);
    assert_has(&lastgood(folder, "diff a c", 1).0, &["checkpoint tensor weights", "1 scalar of c had no match: cost"]);
    Options::new().open(folder.join("empty")).unwrap();
    assert_has(&lastgood(folder, "diff a empty", 2).0, &["Nothing could be compared"]);
}
