//! `ls`, `show` and `verify`, and what all commands share.

use std::fs;

use serde_json::json;
use tempfile::tempdir;

use super::*;

#[test]
fn ls_finds_nested_runs_and_goes_on_past_a_damaged_one() {
    let dir = tempdir().unwrap();
    resumed_run(&dir.path().join("a/done")).close().unwrap();
    resumed_run(&dir.path().join("b")).abort().unwrap();
    let _live = resumed_run(&dir.path().join("c\x1b[2J"));
    std::os::unix::fs::symlink("..", dir.path().join("a/loop")).unwrap();
    let (out, _) = lastgood(dir.path(), "ls", 0);
    assert_has(&out, &["a/done", "finished", "crashed", "live (pid", r"c\u{1b}[2J"]);
    assert_eq!(out.lines().count(), 4);

    fs::write(dir.path().join("b/FORMAT"), "?").unwrap();
    let runs = &report(dir.path(), "ls .", 1)["runs"];
    assert_eq!([0, 1, 2].map(|index| &runs[index]["status"]), ["finished", "damaged", "live"]);
    assert_eq!([&runs[0]["step"], &runs[0]["checkpoint"]], [3, 2]);
}

#[test]
fn show_reads_a_run_that_is_being_written() {
    let dir = tempdir().unwrap();
    let run = resumed_run(&dir.path().join("run"));
    run.sessions().start().unwrap();
    let shown = report(dir.path(), "show run", 0);
    assert_eq!(shown["pid"], std::process::id());
    assert_eq!(shown["config"], json!({ "rate": 0.5 }));
    assert_eq!(
        shown["attempts"][1]["difference"],
        json!({ "step": 3, "name": "loss", "before": 3.0, "now": 0.25, "rank": 0 })
    );
    assert_eq!(shown["sessions"][1]["bytes"], 200_000);

    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (3..=30).for_each(|step| run.commit(step, State::new()).unwrap()));
        while !writer.is_finished() {
            assert_eq!(report(dir.path(), "show run", 0)["status"], "live");
        }
    });
    let (out, _) = lastgood(dir.path(), "show run", 0);
    assert_has(&out, &["live (pid", "Checkpoints (30)", "...", "loss at step 3 was 3.0", "rate", "On disk"]);
    assert_eq!(lastgood(dir.path(), "show run --all", 0).0.lines().count(), out.lines().count() + 19);
}

#[test]
fn show_tells_of_a_crash_before_an_attempt_and_of_the_world_size() {
    let dir = tempdir().unwrap();
    crashed_and_resumed(&dir.path().join("run"));
    let shown = report(dir.path(), "show run", 0);
    assert_eq!([&shown["attempts"][2]["after_crash_at"], &shown["world_size"]], [3, 1]);
    let words = lastgood(dir.path(), "show run", 0).0.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&words, &["World size 1", "AFTER CRASH AT FROM STEP", " 3 2 0 - Checkpoints"]);
}

#[test]
fn verify_finds_a_flipped_byte() {
    let dir = tempdir().unwrap();
    resumed_run(&dir.path().join("run")).close().unwrap();
    assert_has(&lastgood(dir.path(), "verify run", 0).0, &["whole", "4 checkpoints"]);

    let packs = fs::read_dir(dir.path().join("run/packs")).unwrap().map(|entry| entry.unwrap().path());
    let pack = packs.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(&pack).unwrap();
    bytes[100_000] ^= 1;
    fs::write(&pack, bytes).unwrap();
    assert_has(&lastgood(dir.path(), "verify run", 1).0, &[".pack", "weights", "1 damaged file"]);
    assert_eq!(report(dir.path(), "verify run", 1)["findings"][0]["steps"], json!([1, 2, 3, 4]));
}

#[test]
fn a_missing_path_and_a_foreign_folder_are_refused_untouched() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("notes"), "1 1:1\n").unwrap();
    for line in ["ls RUN", "show RUN", "scalars RUN", "events RUN data", "verify RUN"] {
        assert_has(&lastgood(dir.path(), &line.replace("RUN", "gone"), 2).1, &["gone does not exist"]);
    }
    for line in ["show .", "scalars .", "events . data", "verify .", "import . notes"] {
        assert_has(&lastgood(dir.path(), line, 2).1, &["is not a lastgood run"]);
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let dir = tempdir().unwrap();
    let _run = resumed_run(&dir.path().join("run"));
    for line in ["show run", "scalars run --follow", "events run metadata --follow"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        // Another test's child can hold the reader for an instant, so wait until no one does.
        while std::io::Write::write(&mut &writer, b" ").is_ok() {}
        let output = command(dir.path(), line).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()), "{line}");
    }
}
