//! Imports of tables, matrices, gzip and side files, and their identity.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use lastgood::exchange::{Column, DatasetImport};
use lastgood::pages::Dataset;
use lastgood::{Error, Result, Run, Warning};

use crate::support::{fresh, layout, numbered, packs, refused};

const FIVE: &[u8] = b"1:9 qid:1 1:1\n1:9 qid:1 1:1\n1:9 qid:1 1:1\n1:9 qid:1 1:1\n1:9 qid:1 1:1\n";

/// Imports the first of these files. Pages this small lie in the records, and so outlive the folder.
fn import(files: &[(&str, &[u8])], settings: DatasetImport<'_>) -> Result<Dataset> {
    let (folder, run) = fresh();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let report = run.import_dataset("d", folder.path().join(files[0].0), &settings.layout(layout(40, 2)));
    assert_eq!(run.dataset_names().unwrap().len(), usize::from(report.is_ok()));
    report.map(|report| report.dataset)
}

fn rows(data: &Dataset) -> Vec<Vec<(u32, f32)>> {
    let mut rows = Vec::new();
    for page in data.pages() {
        rows.extend(page.unwrap().view().iter().map(|row| row.iter().map(|cell| (cell.index, cell.value)).collect()));
    }
    rows
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn npz(layout: &[u8], indices: &[u8; 3]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in [
        ("format.npy", npy("|S3", "False", "()", layout)),
        ("shape.npy", npy("|u1", "False", "(2,)", &[2, 4])),
        ("indptr.npy", npy("|u1", "False", "(3,)", &[0, 0, 3])),
        ("indices.npy", npy("|u1", "False", "(3,)", indices)),
        ("data.npy", npy("|u1", "False", "(3,)", &[5, 6, 7])),
    ] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(&bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn side_files_override_inline_values_even_beside_gzip() {
    let members = [gzip(&FIVE[..20]), gzip(&FIVE[20..])].concat();
    let files: [(_, &[u8]); 4] = [
        ("a.GZ", &members),
        ("a.group", b"2\r\n3"),
        ("a.GZ.weight", b"1\n2\n3\n4\n5\n"),
        ("a.base_margin", b"0 0 0 0 .5"),
    ];
    let data = import(&files, DatasetImport::new()).unwrap();
    assert_eq!(data.groups().unwrap(), [0, 2, 5]);
    let info = data.info().unwrap();
    assert_eq!((info.weights, info.base_margins[4]), (vec![1.0, 2.0, 3.0, 4.0, 5.0], 0.5));
    assert!(import(&[("a.gz", &members[..30])], DatasetImport::new()).unwrap_err().to_string().contains("cut short"));
}

#[test]
fn side_files_that_do_not_add_up_give_file_and_line() {
    for (name, text, at) in [
        ("a.group", "2\n2\n", 2),
        ("a.query", "2\n4\n", 2),
        ("a.group", "2\n3\n1\n", 3),
        ("a.group", "2.5\n", 1),
        ("a.weight", "1\n1\n", 2),
        ("a.weight", "1\n1\n1\n1\n1\n1\n", 6),
        ("a.base_margin", "1\n\nx\n", 3),
    ] {
        let imported = import(&[("a", FIVE), (name, text.as_bytes())], DatasetImport::new());
        refused!(imported, Error::Input { path, line, .. } if path.ends_with(name) && line == Some(at));
    }
}

#[test]
fn given_groups_must_sum_to_the_rows() {
    let (_folder, run) = fresh();
    let write = |sizes| {
        let mut writer = run.create_dataset("d", &layout(40, 2))?;
        writer.set_groups(sizes)?;
        writer.push(numbered(5).view())?;
        writer.finish()?.groups()
    };
    refused!(write(vec![2, 2]), Error::Invalid(_));
    assert_eq!(write(vec![2, 3]).unwrap(), [0, 2, 5]);
}

#[test]
fn a_table_reads_the_same_however_it_is_written() {
    for text in [
        "a,y,b\n0,1,1.5\n,2,inf\n",
        "\u{feff}Sales, by year\r\n\r\na;Y;b\r\n0;1;1,5\r\n;;\r\n;2;inf",
        "Title\t\t\r\"a\"\ttarget\tb\r0\t1\t1.5\rNA\t2\tInf\r",
    ] {
        let data = import(&[("t.CSV", text.as_bytes())], DatasetImport::new()).unwrap();
        assert_eq!(rows(&data), [vec![(0, 0.0), (1, 1.5)], vec![(1, f32::INFINITY)]], "{text}");
        assert_eq!(data.info().unwrap().labels, [1.0, 2.0]);
    }
    let labels = |text: &str, label| import(&[("t.csv", text.as_bytes())], DatasetImport::new().label(label))?.info();
    assert_eq!(labels("1,2\n3,4\n", Column::Number(1)).unwrap().labels, [2.0, 4.0]);
    assert_eq!(labels("a,y\n3,4\n", Column::Name("a".into())).unwrap().labels, [3.0]);
    assert!(labels("a,y\n3,4\n", Column::None).unwrap().labels.is_empty());
    refused!(labels("a,y\n3,4\n", Column::Name("b".into())), Error::Input { line: Some(1), .. });
}

#[test]
fn a_table_s_faults_give_line_and_column() {
    let far = "1,2\r\n".repeat(500_000) + "1,x\r\n";
    for (text, at, cause) in [
        ("a,b\r\n\r\n1,2\r\n3,x\r\n", 4, "column \"b\""),
        ("1,x\n3,4\n", 1, "column 1"),
        ("a;b\n1;1,234\n", 2, "ambiguous"),
        ("a;b\n1,5;1.234\n", 2, "ambiguous"),
        ("a,b\n1,2\n3\n", 3, "1 cells"),
        ("a,y\n1,\n", 2, "label is missing"),
        (&far, 500_001, "column 1"),
    ] {
        let (folder, run) = fresh();
        fs::write(folder.path().join("t.csv"), text).unwrap();
        let imported = run.import_dataset("d", folder.path().join("t.csv"), &DatasetImport::new());
        refused!(imported, Error::Input { line, detail, .. } if line == Some(at) && detail.contains(cause));
    }
}

#[test]
fn matrices_keep_their_shape_and_order() {
    for file in [npy("|u1", "False", "(2, 3)", &[1, 0, 3, 4, 5, 6]), npy("|u1", "True", "(2, 3)", &[1, 4, 0, 5, 3, 6])]
    {
        let data = import(&[("m.npy", &file)], DatasetImport::new().label(Column::Number(0))).unwrap();
        assert_eq!(rows(&data), [[(0, 0.0), (1, 3.0)], [(0, 5.0), (1, 6.0)]]);
        assert_eq!(data.info().unwrap().labels, [1.0, 4.0]);
    }
    let sparse = |layout, indices| import(&[("m.npz", &npz(layout, indices))], DatasetImport::new());
    let data = sparse(b"csr", &[2, 0, 2]).unwrap();
    assert_eq!((rows(&data), data.columns()), (vec![vec![], vec![(0, 6.0), (2, 12.0)]], 4));
    refused!(sparse(b"csc", &[0, 1, 2]), Error::Input { detail, .. } if detail.contains("tocsr"));
    refused!(sparse(b"csr", &[0, 1, 4]), Error::Input { detail, .. } if detail.contains("index 4"));
}

#[test]
fn the_samples_have_their_known_facts() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/samples");
    if !samples.is_dir() {
        return eprintln!("skipped: no samples in {}", samples.display());
    }
    let (_folder, run) = fresh();
    let sample =
        |name| run.import_dataset(name, samples.join(name), &DatasetImport::new()).map(|report| report.dataset);
    let table = sample("csv/veterans_lung_cancer.csv").unwrap();
    assert_eq!((table.rows(), table.columns(), table.entries()), (137, 13, 137 * 13));
    let infinite: Vec<_> = rows(&table).concat().into_iter().filter(|cell| cell.1.is_infinite()).collect();
    assert_eq!(infinite, [(1, f32::INFINITY); 9]);
    let csr = sample("numpy/csr.npz").unwrap();
    assert_eq!(rows(&csr), [vec![(0, 1.0), (2, 4.0)], vec![(1, 2.0)], vec![(0, 6.0), (2, 7.0)]]);
    assert_eq!(csr.columns(), 6);
    let bounds = sample("libsvm/rank.test").unwrap().groups().unwrap();
    let sizes = || bounds.windows(2).map(|pair| pair[1] - pair[0]);
    assert_eq!((sizes().len(), sizes().min(), sizes().max(), sizes().sum()), (50, Some(6), Some(24), 768u64));
    refused!(sample("numpy/compressed.npz"), Error::Input { detail, .. } if detail.contains("save_npz"));
}

#[test]
fn the_same_import_again_writes_nothing_and_a_change_is_noticed() {
    let (folder, run) = fresh();
    let (path, text) = (folder.path().join("a"), "1 1:1\n".repeat(20_000));
    fs::write(&path, &text).unwrap();
    let unchanged = |import: DatasetImport<'_>| run.import_dataset("d", &path, &import).unwrap().unchanged;
    let stored = || (fs::read(run.path().join("journal")).unwrap(), packs(&run));
    assert!(!unchanged(DatasetImport::new()));
    let before = stored();
    assert!(unchanged(DatasetImport::new()));
    assert!(stored() == before && run.take_warnings().is_empty());

    fs::write(&path, text.replacen('1', "2", 1)).unwrap();
    assert!(!unchanged(DatasetImport::new()));
    assert!(matches!(run.take_warnings()[..], [Warning::DatasetReplaced { .. }]));
    fs::write(folder.path().join("a.group"), "20000").unwrap();
    assert!(!unchanged(DatasetImport::new()));
    packs(&run).iter().for_each(|pack| fs::write(pack, "damaged").unwrap());
    assert!(!unchanged(DatasetImport::new()) && unchanged(DatasetImport::new()));
    assert!(!unchanged(DatasetImport::new().multilabel(true)));
}

#[test]
fn a_killed_import_leaves_no_partial_data_set() {
    const FOLDER: &str = "LASTGOOD_KILLED_IMPORT";
    if let Some(folder) = std::env::var_os(FOLDER).map(PathBuf::from) {
        let run = Run::open(folder.join("run")).unwrap();
        let import = DatasetImport::new().layout(layout(1 << 18, 2));
        return drop(run.import_dataset("d", "/dev/stdin", &import));
    }
    let (folder, run) = fresh();
    run.close().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "imports::a_killed_import_leaves_no_partial_data_set"]).env(FOLDER, folder.path());
    let mut child = child.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    // The input never ends, so the child is killed with pages on the disk and more to come.
    while packs(&run).iter().all(|pack| pack.metadata().unwrap().len() < 1 << 18) {
        child.stdin.as_mut().unwrap().write_all("1 1:1\n".repeat(100_000).as_bytes()).unwrap();
    }
    child.kill().unwrap();
    child.wait().unwrap();
    let run = Run::open(run.path()).unwrap();
    assert!(run.dataset_names().unwrap().is_empty());
    fs::write(folder.path().join("a"), FIVE).unwrap();
    assert_eq!(run.import_dataset("d", folder.path().join("a"), &DatasetImport::new()).unwrap().dataset.rows(), 5);
}
