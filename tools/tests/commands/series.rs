//! `scalars` and `events`.

use serde_json::json;
use tempfile::tempdir;

use super::*;

#[test]
fn scalars_follow_the_timeline_or_an_attempt() {
    let dir = tempdir().unwrap();
    let run = resumed_run(&dir.path().join("run"));
    assert_has(&lastgood(dir.path(), "scalars run", 0).0, &["loss", "0.25"]);
    assert_eq!(report(dir.path(), "scalars run", 0)["scalars"][0]["value"], 0.25);
    assert_eq!(report(dir.path(), "scalars run loss", 0)["values"], json!([1.0, 2.0, 0.25]));
    assert_eq!(report(dir.path(), "scalars run loss --attempt 1", 0)["values"], json!([1.0, 2.0, 3.0, 4.0]));
    assert_has(&lastgood(dir.path(), "scalars run los", 2).1, &["choose from: loss"]);

    assert_eq!(report(dir.path(), "diff run run --attempt-a 1", 1)["first_difference"]["step"], 3);
    assert_eq!(report(dir.path(), "show run --attempt 1", 0)["last_good"], 4);

    let next = follow(dir.path(), "scalars run loss", 1, || run.log(4, [("loss", 7.0)]).and(run.flush()).unwrap());
    assert_eq!(next, json!({ "step": 4, "name": "loss", "value": 7.0 }));
}

#[test]
fn a_plot_keeps_a_spike_and_mentions_what_is_not_finite() {
    let dir = tempdir().unwrap();
    let run = Run::open(dir.path().join("run")).unwrap();
    for step in 1..=20_000 {
        run.log(step, [("loss", if step == 7_777 { 1e300 } else { 1.0 }), ("flat", 2.0)]).unwrap();
    }
    for (step, value) in (20_001..).zip([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]) {
        run.log(step, [("loss", value), ("lost", value)]).unwrap();
    }
    run.close().unwrap();
    let has_dots = |line: &str| line.contains(|character| ('\u{2801}'..='\u{28ff}').contains(&character));
    let (out, _) = lastgood(dir.path(), "scalars run loss", 0);
    assert!(out.lines().any(|line| line.ends_with("1e300") && has_dots(line)), "{out}");
    assert_has(&out, &["3 values, first NaN at step 20001"]);
    assert!(has_dots(&lastgood(dir.path(), "scalars run flat", 0).0));
    assert!(!has_dots(&lastgood(dir.path(), "scalars run lost", 0).0));
    assert_eq!(report(dir.path(), "scalars run lost", 0)["values"], json!(["NaN", "Infinity", "-Infinity"]));
}

#[test]
fn events_are_chosen_by_attempt_and_rank() {
    let dir = tempdir().unwrap();
    let run = resumed_run(&dir.path().join("run"));
    for rank in [0, 3] {
        run.stream(StreamKind::Graph).rank(rank).put(3, Value::from("graph")).unwrap();
    }
    run.flush().unwrap();
    let column = |options: &str, field: &str| -> Json {
        let events = report(dir.path(), &format!("events run {options}"), 0);
        events["events"].as_array().unwrap().iter().map(|event| event[field].clone()).collect()
    };
    assert_eq!(column("metadata", "body"), json!(["first", "first", "second"]));
    assert_eq!(column("metadata --attempt 1", "step"), json!([1, 2, 3, 4]));
    assert_eq!(column("metadata --attempt all", "step"), json!([1, 2, 3, 4, 3]));
    assert_eq!(column("graph", "rank"), json!([0, 3]));
    assert_eq!(column("graph --rank 3", "rank"), json!([3]));
    assert_eq!(column("device", "rank"), json!([]));
    assert_has(&lastgood(dir.path(), "events run metadata", 0).0, &["POSITION", "(0, 4)", "second"]);
    assert_has(&lastgood(dir.path(), "events run metadata --attempt 9", 2).1, &["no attempt 9"]);

    let write = || run.stream(StreamKind::Metadata).put(4, Value::from("new")).and(run.flush()).unwrap();
    assert_eq!(follow(dir.path(), "events run metadata", 3, write)["body"], "new");
}
