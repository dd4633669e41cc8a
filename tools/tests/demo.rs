//! `lastgood demo`, with real trainers and real kills.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use lastgood::Run;
use serde_json::Value;

fn lastgood(folder: &Path, args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_lastgood")).current_dir(folder).args(args).output().unwrap()
}

fn succeeds(folder: &Path, args: &[&str]) -> String {
    let output = lastgood(folder, args);
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{args:?}: {text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

fn refusal(folder: &Path, args: &[&str]) -> String {
    let output = lastgood(folder, args);
    assert!(!output.status.success(), "{args:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// Runs the demo, checks its account against the run that it leaves, and returns the accuracy.
fn identical_after_kills(folder: &Path, args: &[&str]) -> f64 {
    let result: Value = serde_json::from_str(&succeeds(folder, &[&["demo", "--json"], args].concat())).unwrap();
    assert_eq!(result["identical"], true);
    let (steps, kills) = (result["step_count"].as_u64().unwrap(), result["kills"].as_array().unwrap());
    assert!(kills.len() >= 5);
    assert!(kills.iter().all(|kill| (1..steps).contains(&kill["step"].as_u64().unwrap())));

    let run = Run::open_readonly(folder.join(result["path"].as_str().unwrap())).unwrap();
    let resumes = run.attempts().unwrap().into_iter().filter_map(|attempt| attempt.resumed_from);
    let reported: Vec<_> = kills.iter().map(|kill| kill["resumed_from"].as_u64().unwrap()).collect();
    assert_eq!(resumes.filter(|&step| step > 0).collect::<Vec<_>>(), reported);
    assert_eq!(run.scalars("loss").unwrap().steps, (1..=steps).collect::<Vec<_>>());
    assert_eq!(run.scalars("held_out_loss").unwrap().steps, run.steps().unwrap());
    result["held_out_accuracy"].as_f64().unwrap()
}

#[test]
fn generated_data_is_learned_and_a_second_demo_takes_the_next_folder() {
    let folder = tempfile::tempdir().unwrap();
    assert!(identical_after_kills(folder.path(), &[]) > 0.95);

    let text = succeeds(folder.path(), &["demo"]);
    assert!(text.contains("Identical after") && text.contains("lastgood show runs/demo-2"), "{text}");
    let suggested = text.lines().filter_map(|line| line.strip_prefix("  lastgood "));
    let outputs: Vec<_> = suggested.map(|line| succeeds(folder.path(), &line.split(' ').collect::<Vec<_>>())).collect();
    assert_eq!(outputs.len(), 4);
    assert!(outputs[2].contains("resumed") && outputs[2].contains("epoch ended"), "{}", outputs[2]);
}

#[test]
fn with_a_mirror_the_folder_is_lost_ten_times() {
    let folder = tempfile::tempdir().unwrap();
    assert!(identical_after_kills(folder.path(), &["--mirror"]) > 0.95);
    let url = format!("file://{}/runs/demo-mirror", folder.path().display());
    assert_eq!(
        Run::open_readonly(&url).unwrap().attempts().unwrap().iter().filter(|it| it.resumed_from > Some(0)).count(),
        10
    );
    assert!(refusal(folder.path(), &["demo", "--mirror", &url]).contains("holds a run"));
    assert!(refusal(folder.path(), &["demo", "--mirror", "folder"]).contains("is not a URL"));
}

#[test]
fn agaricus_is_learned() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/samples/libsvm/agaricus.txt.train");
    if !sample.exists() {
        return eprintln!("skipped: {} is absent", sample.display());
    }
    let folder = tempfile::tempdir().unwrap();
    assert!(identical_after_kills(folder.path(), &["--data", sample.to_str().unwrap()]) > 0.99);
}

#[test]
fn signed_labels_in_sorted_order_are_learned() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("signs"), "+1 1:1 3:0.5\n".repeat(200) + &"-1 2:1 3:0.5\n".repeat(200)).unwrap();
    assert_eq!(identical_after_kills(folder.path(), &["my run", "--data", "signs"]), 1.0);
}

#[test]
fn bad_data_is_refused_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let cases = [
        ("1 1:1\n0 2:x\n".to_owned(), "line 2"),
        ("1 1:1\n0 2000000000:1\n".repeat(10), "2000000001 columns"),
        ("1 1:1\n0 2:1\n".to_owned(), "at least 10 rows"),
        ("1 1:1\n".repeat(20), "different labels"),
        ((0..200).map(|row| format!("{row}.5 1:1\n")).collect(), "different labels"),
    ];
    for (text, cause) in cases {
        fs::write(folder.path().join("data"), text).unwrap();
        let message = refusal(folder.path(), &["demo", "--data", "data"]);
        assert!(message.contains(cause), "{message}");
    }
    assert!(refusal(folder.path(), &["demo", "run", "--data", "missing"]).contains("missing"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_folder_that_holds_anything_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("notes"), "mine").unwrap();
    assert!(refusal(folder.path(), &["demo", "."]).contains("not empty"));
    assert!(refusal(folder.path(), &["demo", "notes"]).contains("cannot use notes"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(folder.path().join("notes")).unwrap(), "mine");
}
