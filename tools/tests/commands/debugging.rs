//! `replay` and `debug`. In the live tests the trainer is this process, and the debugger another.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use lastgood::debugger::{Phase, Recording};
use lastgood::{Options, Run, State, TensorView, Value};
use serde_json::{Value as Json, json};

use super::{assert_has, command, lastgood, report};

/// `scaled` overflows at step 2 alone, and `head` is NaN from step 4 on.
pub fn broken_run(path: &Path) -> Run {
    let run = Options::new().open(path).unwrap();
    for step in 1..=5 {
        let scaled = [1.0, if step == 2 { f32::INFINITY } else { 2.0 }];
        let head = [step as f32, if step >= 4 { f32::NAN } else { 0.5 }];
        run.record_batch(step, Value::from(format!("rows-{step}").as_str())).unwrap();
        let tensors = [("scaled", &scaled), ("head", &head)];
        run.record(step, tensors.map(|(name, it)| Recording::new(name, TensorView::vector(it)).values(true))).unwrap();
        run.commit(step, State::new().put("head", TensorView::vector(&head))).unwrap();
    }
    run
}

pub fn debug(folder: &Path, line: &str, script: &str, status: i32) -> (String, String) {
    let mut command = assert_cmd::Command::from_std(command(folder, line));
    let output = command.write_stdin(script).timeout(Duration::from_secs(60)).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{script}\n{out}{err}");
    (out, err)
}

fn answers(folder: &Path, line: &str, script: &str, status: i32) -> Vec<Json> {
    let out = debug(folder, &format!("{line} --json"), script, status).0;
    out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn replay_tells_a_passing_overflow_from_a_lasting_nan() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, _run) = (folder.path(), broken_run(&folder.path().join("a;b")));
    let (out, _) = lastgood(folder, "replay a;b", 1);
    assert!(out.starts_with("First hit: scaled at step 2\n"), "{out}");
    assert_has(&out, &["1 +infinity of 2", "It passed", "First lasting hit: head at step 4", "1 NaN of 2", "rows-4"]);
    assert_has(&out, &["lastgood fork 'a;b' 'a;b-from-3' --step 3\n", "run.resume(state, \"good\")"]);
    let found = report(folder, "replay a;b", 1);
    let hits: Vec<_> = found["hits"].as_array().unwrap().iter().map(|it| json!([it["step"], it["name"]])).collect();
    assert_eq!((json!(hits), &found["last_good"]), (json!([[2, "scaled"], [4, "head"]]), &json!(3)));
    let words = shlex::split(found["fork_command"].as_str().unwrap()).unwrap();
    lastgood(folder, &words[1..].join(" "), 0);
    assert_eq!(report(folder, "show a;b-from-3", 0)["checkpoint"], 3);

    let (out, _) = lastgood(folder, "replay a;b --watch tensor_too_large:max_gt=2.5@head", 1);
    assert_has(&out, &["First hit: head at step 3", "run.resume(state, 2)"]);
    assert_has(&lastgood(folder, "replay a;b --watch tensor_overflow@tail", 0).1, &["@tail matches nothing"]);
    assert_has(&lastgood(folder, "replay a;b --watch nonsense", 2).1, &["tensor_all_zero"]);
    assert_eq!(report(folder, "show a;b", 0)["last_good"], 3);
    assert_has(&lastgood(folder, "events a;b tensor", 0).0, &["2 tensors: scaled, head", "batch "]);
    assert_eq!(report(folder, "events a;b tensor", 0)["events"][1]["body"]["tensors"][1]["stats"]["max"], 1.0);
}

#[test]
fn a_nan_in_the_loss_is_traced_and_left_behind_by_a_fork() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for (name, late) in [("calm", 1f32), ("broken", f32::NAN)] {
        let run = Run::open(folder.join(name)).unwrap();
        run.watch("tensor_all_zero".parse().unwrap()).unwrap();
        run.resume(lastgood::Which::Newest).unwrap();
        for (step, value) in [(1, [1.0]), (2, [late])] {
            run.record(step, [Recording::new("gradients/head.weight", TensorView::vector(&value))]).unwrap();
            run.log(step, [("loss", f64::from(value[0]))]).unwrap();
            run.commit(step, State::new().put("head", TensorView::vector(&value))).unwrap();
        }
        assert_eq!(run.attempts().unwrap().len(), 1, "a watchpoint before the resume begins no attempt");
    }
    assert_has(&lastgood(folder, "replay broken", 1).0, &["the scalar loss is too"]);
    assert_has(&lastgood(folder, "diff calm broken", 1).0, &["nan is 0.0 against 1.0"]);
    let shown = lastgood(folder, "tensor broken gradients/head.weight", 0).0;
    assert!(shown.lines().any(|line| line.split_whitespace().eq(["Min", "-"])), "{shown}");
    assert_has(&lastgood(folder, "export broken a.npz", 0).1, &["gone wrong by step 2"]);
    assert_eq!(lastgood(folder, "export broken a.npz --step good", 0).1, "");
    lastgood(folder, "fork broken mended --step good", 0);
    assert!(!lastgood(folder, "replay mended", 0).0.contains("has a hit"));
}

#[test]
fn a_test_that_lacked_data_is_no_finding() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, run) = (folder.path(), Run::open(folder.path().join("run")).unwrap());
    for step in 1..=3 {
        let weight = [1.0 + step as f32 / 100.0];
        run.record(step, [Recording::new("head.weight", TensorView::vector(&weight)).op("Parameter")]).unwrap();
    }
    run.close().unwrap();
    assert_has(&lastgood(folder, "replay run --recommended", 0).0, &["No hits in 3", "could not be evaluated"]);
    assert_has(&lastgood(folder, "replay run --recommended --all", 0).0, &["head.weight", "error "]);
    let found = report(folder, "replay run --recommended", 0);
    assert_eq!((&found["hits"][0]["evidence"], &found["first"]), (&json!(false), &Json::Null));
    assert_has(&debug(folder, "debug run", "watch recommended\nrun 3\n", 0).0, &["error "]);
}

#[test]
fn replay_points_to_an_abandoned_attempt() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, run) = (folder.path(), broken_run(&folder.path().join("run")));
    run.resume(1).unwrap();
    run.flush().unwrap();
    assert_has(&lastgood(folder, "replay run", 0).0, &["No hits", "lastgood replay run --attempt 1"]);
    assert_has(&lastgood(folder, "replay run --attempt 1", 1).0, &["--step 3 --attempt 1"]);
}

#[test]
fn a_script_steps_through_a_finished_run() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    drop(broken_run(&folder.join("run")));
    let script = "\u{feff}# it's a comment\r\n\r\nwatch tensor_overflow@head\r\nrun -1 # on\r\nreset 1\nrun to scaled\n\
        update 1 tensor_too_large max_gt=0\nrecheck\nunwatch\nrun 9\ntensors\nquit\nnonsense\n";
    let said = answers(folder, "debug run", script, 1);
    assert_eq!((&said[1]["step"], &said[1]["hits"][0]["name"]), (&json!(4), &json!("head")));
    assert_eq!((&said[3]["step"], &said[3]["node"]), (&json!(2), &json!("scaled")));
    assert_eq!(said[5]["hits"][0]["error_code"], 2);
    assert_eq!((&said[8]["step"], &said[8]["tensors"][1]["stats"]["nan"]), (&json!(5), &json!(1)));

    assert_has(&debug(folder, "debug run", "run 3\nview head [ 1: ] --previous\nhelp\n", 0).0, &["0.5", "unwatch"]);
    assert_has(&debug(folder, "debug run", "\nrun\nreset 6\n", 2).1, &["line 3", "0 to 5"]);
    assert_has(&debug(folder, "debug run", "jump\n", 2).1, &["line 1", "recheck"]);
}

/// Trains while `steer` runs. The one tensor holds the step.
pub fn with_trainer(steer: impl FnOnce(&Path, &dyn Fn())) {
    struct Stop<'a>(&'a Run);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.request_stop();
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let (run, done) = (Options::new().open(folder.path().join("run")).unwrap(), AtomicU64::new(0));
    let assert_running = || {
        let (from, started) = (done.load(SeqCst), Instant::now());
        while done.load(SeqCst) < from + 3 {
            assert!(started.elapsed() < Duration::from_secs(30), "the trainer is blocked");
            std::thread::sleep(Duration::from_millis(5));
        }
    };
    std::thread::scope(|scope| {
        let _stop = Stop(&run);
        scope.spawn(|| {
            for step in (1..).take_while(|_| !run.stop_requested()) {
                run.record(step, [Recording::new("clock", TensorView::vector(&[step as f32]))]).unwrap();
                run.end_step().unwrap();
                done.store(step, SeqCst);
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        assert_running();
        steer(folder.path(), &assert_running);
    });
}

#[test]
fn a_live_trainer_is_steered_and_left_running() {
    with_trainer(|folder, assert_running| {
        let script = "pause\nrun 2\nwatch tensor_too_large:max_gt=0\nrun -1\nview clock [0]\nunwatch\n";
        let said = answers(folder, "debug run", script, 1);
        let paused = said[0]["step"].as_u64().unwrap();
        assert_eq!((&said[1]["step"], &said[3]["step"]), (&json!(paused + 2), &json!(paused + 3)));
        assert_eq!(said[3]["hits"][0]["value"], (paused + 3) as f64);
        assert_running();

        let script = format!("reset {}\nwatch tensor_too_large:max_gt=0\nrun\n", paused + 2);
        assert_eq!(answers(folder, "debug run --replay", &script, 1)[2]["hits"][0]["value"], (paused + 3) as f64);
        assert_has(&debug(folder, "debug run", "pause\nview nothing\n", 2).1, &["line 2", "clock"]);
        assert_running();
        assert_eq!(answers(folder, "debug run", "terminate\n", 0)[0]["state"], "pending");
    });
}

#[test]
fn an_interrupt_pauses_and_a_termination_detaches() {
    with_trainer(|folder, assert_running| {
        let mut child = command(folder, "debug run").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, pid) = (child.stdin.take().unwrap(), child.id().to_string());
        let signal =
            |name| assert!(std::process::Command::new("sh").args(["-c", name, &pid]).status().unwrap().success());
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        input.write_all(b"pause\nrun -1\n").unwrap();
        assert_has(&lines.next().unwrap(), &["waiting"]);
        assert_running();
        signal("kill -INT $0");
        assert_has(&lines.next().unwrap(), &["waiting"]);
        let reader = Run::open_readonly(folder.join("run")).unwrap();
        assert_eq!(reader.live_debugger().metadata().unwrap().phase, Phase::Waiting);
        signal("kill -TERM $0");
        assert_eq!(child.wait().unwrap().code(), Some(143));
        assert_running();
    });
}
