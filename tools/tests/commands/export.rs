//! `export`.

use std::fs;

use super::*;

#[test]
fn writes_back_what_was_imported() {
    let dir = tempfile::tempdir().unwrap();
    let text = "1:2 qid:7 1:4 3:0.1\n0:1 qid:7\n-1:0.5 qid:9 2:1e-30\n";
    fs::write(dir.path().join("rank.txt"), text).unwrap();
    lastgood(dir.path(), "import run rank.txt --index-base 1", 0);
    let (out, _) = lastgood(dir.path(), "export run out.txt --index-base 1", 0);
    assert_eq!(out, "Exported rank to out.txt: 3 rows, 3 entries, index base 1.\n");
    assert_eq!(fs::read_to_string(dir.path().join("out.txt")).unwrap(), text);

    let exported = report(dir.path(), "export run out.txt", 0);
    assert_eq!(report(dir.path(), "import run out.txt", 0)["fingerprint"], exported["fingerprint"]);
    assert_has(&lastgood(dir.path(), "export run x.txt", 2).1, &["--dataset", "out, rank"]);
    assert_has(&lastgood(dir.path(), "export run run --dataset out", 2).1, &["not a regular file"]);
    lastgood(dir.path(), "export run new/x.txt --dataset out", 0);
    assert!(dir.path().join("new/x.txt").is_file());
}
