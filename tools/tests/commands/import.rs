//! `import`.

use std::fs;

use tempfile::{TempDir, tempdir};

use super::*;

fn files() -> TempDir {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("good.txt"), "1 1:0.5 3:2\n0 2:1\n").unwrap();
    fs::write(dir.path().join("lists.txt"), "1,2 1:1\n").unwrap();
    fs::write(dir.path().join("bad.txt"), "1 1:0.5\n0 2:oops\n").unwrap();
    dir
}

#[test]
fn reports_what_it_stored() {
    let dir = files();
    let (out, _) = lastgood(dir.path(), "import run good.txt", 0);
    assert_eq!(out, "Imported good: 2 rows, 4 columns, 3 entries, index base 0.\n");
    let other = report(dir.path(), "import run good.txt --dataset other --index-base auto --page-size 1 --shards 3", 0);
    assert_eq!(["index_base", "columns", "pages", "shard_count"].map(|field| &other[field]), [1, 3, 2, 3]);
    assert_has(
        &lastgood(dir.path(), "import run lists.txt --dataset good --multilabel", 0).1,
        &["warning: data set good"],
    );
    assert_eq!(report(dir.path(), "show run", 0)["datasets"][0]["rows"], 1);
}

#[test]
fn a_table_takes_a_label_and_page_formats_and_is_imported_once() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("t.dat"), "a,price\n1,2\n").unwrap();
    let line = "import run t.dat --format csv --label price --page-format raw,lz4,lz4hc --shard-dir disk";
    let first = report(dir.path(), line, 0);
    assert_eq!(["rows", "columns", "shard_count"].map(|field| &first[field]), [1, 1, 3]);
    assert_has(&lastgood(dir.path(), line, 0).0, &["t is unchanged: 1 row, 1 column, 1 entry,"]);
    assert_has(&lastgood(dir.path(), &format!("{line} --shards 2"), 2).1, &["3 page formats for 2 shards"]);
}

#[test]
fn a_failure_leaves_nothing_behind() {
    let dir = files();
    fs::create_dir(dir.path().join("empty")).unwrap();
    for run in ["new/nested/run", "empty"] {
        assert_has(&lastgood(dir.path(), &format!("import {run} bad.txt"), 2).1, &["bad.txt, line 2", "oops"]);
        assert_has(&lastgood(dir.path(), &format!("import {run} gone.txt"), 2).1, &["gone.txt does not exist"]);
        assert!(!dir.path().join("new").exists());
        assert_eq!(fs::read_dir(dir.path().join("empty")).unwrap().count(), 0);
    }
}

#[test]
fn a_failure_keeps_an_existing_run() {
    let dir = files();
    lastgood(dir.path(), "import run good.txt", 0);
    let before = report(dir.path(), "show run", 0);
    lastgood(dir.path(), "import run bad.txt --dataset good", 2);
    lastgood(dir.path(), "import gone/../run bad.txt", 2);
    let after = report(dir.path(), "show run", 0);
    for field in ["status", "attempts", "datasets"] {
        assert_eq!(before[field], after[field]);
    }
}

#[test]
fn a_second_writer_is_told_who_holds_the_run() {
    let dir = files();
    let _run = Run::open(dir.path().join("run")).unwrap();
    assert_has(&lastgood(dir.path(), "import run good.txt", 2).1, &[&format!("process {}", std::process::id())]);
}

#[test]
fn a_pipe_is_not_read_twice() {
    let dir = files();
    let mut import = assert_cmd::Command::from(command(dir.path(), "import run /dev/stdin --index-base auto"));
    let output = import.write_stdin("1 0:1\n").output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stderr), &["needs a regular file"]);
}

/// A dump of one NaN, with no execution order.
pub fn write_dump(path: &Path) {
    let rank = path.join("rank_0");
    fs::create_dir_all(rank.join(".dump_metadata")).unwrap();
    fs::create_dir_all(rank.join("Net/0/4")).unwrap();
    fs::write(rank.join(".dump_metadata/data_dump.json"), r#"{"common_dump_settings":{"net_name":"Net"}}"#).unwrap();
    let header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (), }\n";
    let nan = [&b"\x93NUMPY\x01\0"[..], &[header.len() as u8, 0], header, &f32::NAN.to_le_bytes()].concat();
    fs::write(rank.join("Net/0/4/Div.Div-op1.0.0.7.output.0.NCHW.npy"), nan).unwrap();
}

#[test]
fn a_folder_is_a_mindspore_dump() {
    let dir = tempdir().unwrap();
    write_dump(&dir.path().join("dump"));
    assert_has(&lastgood(dir.path(), "import run dump/rank_0", 2).1, &["no rank_<r> folder"]);
    assert!(!dir.path().join("run").exists());
    let (out, err) = lastgood(dir.path(), "import run dump", 0);
    assert_eq!(out, "Imported the dump. Tensors: 1, steps: 1, ranks: 1.\n");
    assert_has(&err, &["go by timestamp"]);
    let replay = Run::open_readonly(dir.path().join("run")).unwrap().timeline().replay(&[]).unwrap();
    assert_eq!((replay.hits[0].first.step, &*replay.hits[0].first.name), (5, "Div-op1"));
}
