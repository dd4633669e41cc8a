//! The commands, run as a user runs them.

mod debugging;
mod exchange;
mod export;
mod help;
mod import;
mod inspect;
mod json;
mod lifecycle;
mod place;
mod series;
mod tensors;
mod ui;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use lastgood::debugger::StreamKind;
use lastgood::{Options, Run, State, TensorView, Value};
use serde_json::Value as Json;

fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lastgood"));
    command.current_dir(folder).args(line.split(' '));
    command
}

/// Runs a command line, checks its exit status, and returns its standard output and error.
fn lastgood(folder: &Path, line: &str, status: i32) -> (String, String) {
    let output = command(folder, line).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{line}\n{out}{err}");
    (out, err)
}

fn report(folder: &Path, line: &str, status: i32) -> Json {
    serde_json::from_str(&lastgood(folder, &format!("{line} --json"), status).0).unwrap()
}

/// Follows a run, calls `write` once `before` lines have come, and returns the next line.
fn follow(folder: &Path, line: &str, before: usize, write: impl FnOnce()) -> Json {
    let mut child = command(folder, &format!("{line} --follow --json")).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.nth(before - 1);
    write();
    let next = lines.next();
    child.kill().unwrap();
    child.wait().unwrap();
    serde_json::from_str(&next.unwrap().unwrap()).unwrap()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// An open run that reached step 4, went back to step 2, and logged another loss for step 3.
fn resumed_run(path: &Path) -> Run {
    let run = Options::new().config(Value::map([("rate", 0.5)])).open(path).unwrap();
    let weights: Vec<f32> = (0..50_000).map(|index| index as f32).collect();
    for step in 1..=4 {
        run.log(step, [("loss", step as f64)]).unwrap();
        run.stream(StreamKind::Metadata).put(step, Value::from("first")).unwrap();
        run.commit(step, State::new().put("weights", TensorView::vector(&weights))).unwrap();
    }
    run.resume(2).unwrap();
    run.log(3, [("loss", 0.25)]).unwrap();
    run.stream(StreamKind::Metadata).put(3, Value::from("second")).unwrap();
    run.flush().unwrap();
    run
}

/// As [`resumed_run`], but it then crashed at step 3, was resumed from step 2, and was closed.
fn crashed_and_resumed(path: &Path) {
    resumed_run(path).abort().unwrap();
    let run = Run::open(path).unwrap();
    run.resume(2).unwrap();
    run.close().unwrap();
}
