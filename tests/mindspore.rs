//! MindSpore dumps, imported and replayed.

use std::fs;
use std::path::Path;

use lastgood::Run;
use lastgood::exchange::DumpImport;
use tempfile::{TempDir, tempdir};

fn write(dir: &TempDir, path: &str, contents: impl AsRef<[u8]>) {
    let path = dir.path().join("dump").join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

fn npy(value: f32) -> Vec<u8> {
    let header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }\n";
    [&b"\x93NUMPY\x01\0"[..], &[header.len() as u8, 0], header, &value.to_le_bytes()].concat()
}

/// Two ranks, of which only 0 has an execution order and a rank table. Its division fails at iteration 2.
fn dump() -> TempDir {
    let dir = tempdir().unwrap();
    for rank in 0..2 {
        let settings = r#"{"common_dump_settings": {"net_name": "Net"}}"#;
        write(&dir, &format!("rank_{rank}/.dump_metadata/data_dump.json"), settings);
        write(&dir, &format!("rank_{rank}/.dump_metadata/config.json"), r#"{"device_target": "Ascend"}"#);
        for iteration in [0, 2, 10] {
            let late = if rank == 0 && iteration > 0 { f32::NAN } else { 1.0 };
            for (name, value) in [
                ("Add.Default_net_Add-op2.0.0.10.output.0.DefaultFormat.float32", late),
                ("Div.Div-op1.0.0.20.input.0.NCHW", 2.0),
                ("Div.Div-op1.0.0.9.input.0.NCHW", f32::NAN),
                ("Div.Div-op1.0.0.21.output.0.NCHW", late),
                ("Mul.Default--a.b--Mul-op0.0.0.30.output.1.NCHW", 3.0),
                ("Parameter.fc_1.weight.0.0.40.output.0.DefaultFormat", 4.0),
            ] {
                write(&dir, &format!("rank_{rank}/Net/0/{iteration}/{name}.npy"), npy(value));
            }
        }
    }
    let table = r#"{"server_list": [{"server_id": "a", "device": [{"device_id": "5", "rank_id": "0"}]}]}"#;
    write(&dir, "rank_0/.dump_metadata/hccl.json", table);
    let order = "NodeExecutionOrder-FullNameWithScope\nDefault/a.b/Mul-op0\nDefault/Div-op1\nDefault/net/Add-op2\n";
    write(&dir, "rank_0/execution_order/ms_execution_order_graph_0.csv", order);
    for skipped in ["0/constants/a.npy", "notes/0/a.npy", "0/0/statistic.csv", "0/0/._a.npy"] {
        write(&dir, &format!("rank_0/Net/{skipped}"), "other");
    }
    dir
}

fn names(run: &Run, step: u64, rank: u32) -> Vec<String> {
    let records = run.timeline().recordings().at(step).unwrap();
    records.into_iter().filter(|record| record.rank == rank).map(|record| record.name).collect()
}

fn refusal(run: &Run, path: &Path) -> String {
    run.import_dump(path, &DumpImport::new()).unwrap_err().to_string()
}

#[test]
fn replays_to_the_first_nan_in_execution_order() {
    let dir = dump();
    let run = Run::open(dir.path().join("run")).unwrap();
    let report = run.import_dump(dir.path().join("dump"), &DumpImport::new()).unwrap();
    assert_eq!((report.tensors, report.steps, report.unordered), (30, vec![1, 3, 11], vec![1]));
    assert!(refusal(&run, &dir.path().join("dump")).contains("already has recorded tensors"));
    run.close().unwrap();

    let run = Run::open_readonly(dir.path().join("run")).unwrap();
    let first = &run.timeline().replay(&[]).unwrap().hits[0].first;
    assert_eq!((first.step, first.rank, &*first.name), (3, 0, "Default/Div-op1"));
    let ordered = ["Default/a.b/Mul-op0", "Default/Div-op1/input", "Default/Div-op1", "Default/net/Add-op2"];
    assert_eq!(names(&run, 1, 0), [&ordered[..], &["fc_1.weight"]].concat());
    assert_eq!(names(&run, 1, 1)[..3], ["Default_net_Add-op2", "Div-op1/input", "Div-op1"]);

    let recordings = run.timeline().recordings();
    let input = recordings.latest("Default/Div-op1/input", 3).unwrap().unwrap();
    assert_eq!(recordings.values(&input).unwrap().unwrap().to_vec::<f32>().unwrap(), [2.0]);
    let devices = recordings.devices().unwrap();
    let seen: Vec<_> = devices.values().map(|d| (&*d.server, d.device_id, &*d.backend, d.unordered)).collect();
    assert_eq!(seen, [("a", 5, "Ascend", false), ("", 1, "Ascend", true)]);
    let ops: Vec<_> = recordings.graphs().unwrap()[0].1.nodes.iter().map(|node| node.op.clone()).collect();
    assert_eq!(ops, ["Mul", "Div", "Add", "Parameter"]);
}

#[test]
fn graphs_keep_their_own_operators() {
    let dir = dump();
    write(&dir, "rank_1/Net/1/0/Div.Div-op1.0.0.1.output.0.NCHW.npy", npy(7.0));
    let run = Run::open(dir.path().join("run")).unwrap();
    run.import_dump(dir.path().join("dump"), &DumpImport::new()).unwrap();
    let expected = ["graph_1/Div-op1", "Default_net_Add-op2", "graph_0/Div-op1/input", "graph_0/Div-op1"];
    assert_eq!(names(&run, 1, 1)[..4], expected);
}

#[test]
fn a_bad_dump_changes_nothing() {
    for (path, contents, cause) in [
        ("rank_1/Net/0/10/weights.npy", &npy(1.0)[..], "its name is not"),
        ("rank_1/Net/0/10/Sub.Sub-op3.0.0.1.output.0.NCHW.npy", &npy(1.0)[..70], "cut short"),
        ("rank_1/.dump_metadata/hccl.json", b"{", "not JSON"),
        ("rank_1/.dump_metadata/data_dump.json", b"{}", "net_name"),
    ] {
        let dir = dump();
        write(&dir, path, contents);
        let run = Run::open(dir.path().join("run")).unwrap();
        let error = refusal(&run, &dir.path().join("dump"));
        assert!(error.contains(path) && error.contains(cause), "{error}");
        assert!(refusal(&run, dir.path()).contains("no rank_<r> folder"));
        let recordings = run.timeline().recordings();
        assert!(recordings.steps().unwrap().is_empty() && recordings.devices().unwrap().is_empty());
    }
}

/// A part of a dump has no NaN, and so would replay as a healthy run.
#[test]
fn an_unfinished_import_is_not_replayed_until_it_is_made_again() {
    let dir = dump();
    let (source, path) = (dir.path().join("dump"), dir.path().join("run"));
    let run = Run::open(&path).unwrap();
    let vanish = |_, _| fs::remove_dir_all(&source).unwrap();
    run.import_dump(&source, &DumpImport::new().progress(&vanish)).unwrap_err();
    run.close().unwrap();

    let run = Run::open_readonly(&path).unwrap();
    assert_eq!(run.timeline().recordings().steps().unwrap(), [1]);
    assert!(run.timeline().replay(&[]).unwrap_err().to_string().contains("only part of a dump"));
    assert!(run.timeline().debugger().is_err());

    let (again, writer) = (dump(), Run::open(&path).unwrap());
    writer.import_dump(again.path().join("dump"), &DumpImport::new()).unwrap();
    assert_eq!(run.timeline().recordings().tensors(0..=u64::MAX).unwrap().count(), 30);
    assert_eq!(run.timeline().replay(&[]).unwrap().hits[0].first.name, "Default/Div-op1");
}

#[test]
fn a_numbered_file_has_the_name_that_the_mapping_gives() {
    let dir = dump();
    write(&dir, "rank_1/Net/0/0/8113.npy", npy(1.0));
    write(&dir, "rank_1/Net/0/0/mapping.csv", "8113.npy,Exp.Long--Exp-op9.0.0.99.output.0.NCHW.npy\r\n");
    let run = Run::open(dir.path().join("run")).unwrap();
    run.import_dump(dir.path().join("dump"), &DumpImport::new()).unwrap();
    assert!(names(&run, 1, 1).contains(&"Long/Exp-op9".to_owned()));
}
