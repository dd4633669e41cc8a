//! LIBSVM import.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use lastgood::exchange::{DatasetImport, IndexBase};
use lastgood::pages::{Dataset, Entry};
use lastgood::{Error, Result};

use crate::support::{fresh, layout, refused};

type Row = Vec<(u32, f32)>;

fn import(text: &str, settings: &DatasetImport<'_>) -> Result<(Dataset, Vec<Row>)> {
    let (folder, run) = fresh();
    let path = folder.path().join("data.txt");
    std::fs::write(&path, text).unwrap();
    let report = run.import_dataset("d", path, settings);
    assert_eq!(run.dataset_names().unwrap().len(), usize::from(report.is_ok()));
    let data = report?.dataset;
    let mut rows = Vec::new();
    for page in data.pages() {
        rows.extend(page?.view().iter().map(|row| row.iter().map(|entry| (entry.index, entry.value)).collect()));
    }
    Ok((data, rows))
}

fn based(base: IndexBase) -> DatasetImport<'static> {
    DatasetImport::new().index_base(base)
}

#[test]
fn weights_qids_comments_and_bare_indices() {
    let (data, rows) = import("1:2 qid:7 3:0.5 1:4 # x\n0:1 qid:7\n1:1 qid:9 2\n", &based(IndexBase::One)).unwrap();
    assert_eq!(rows, [vec![(0, 4.0), (2, 0.5)], vec![], vec![(1, 1.0)]]);
    let info = data.info().unwrap();
    assert_eq!((info.labels, info.weights), (vec![1.0, 0.0, 1.0], vec![2.0, 1.0, 1.0]));
    assert_eq!((data.groups().unwrap(), data.columns()), (vec![0, 2, 3], 3));
}

#[test]
fn groups_span_pages() {
    let (data, _) =
        import("1 qid:1 1\n1 qid:1 1\n1 qid:2 1\n1 qid:1 1\n", &DatasetImport::new().layout(layout(1, 2))).unwrap();
    assert_eq!(data.groups().unwrap(), [0, 2, 3, 4]);
}

#[test]
fn zeros_are_kept_and_blank_lines_and_crlf_accepted() {
    let (_, rows) = import("\u{feff}# head\r\n\r\n+1 2:0\r\n  \r\n-1 0:1e-3", &DatasetImport::new()).unwrap();
    assert_eq!(rows, [[(2, 0.0)], [(0, 1e-3)]]);
}

#[test]
fn auto_looks_at_the_whole_file() {
    let text = "1 1:1\n".repeat(400_000);
    let first = |text: &str| import(text, &based(IndexBase::Auto)).unwrap().1[0][0].0;
    assert_eq!((first(&text), first(&(text.clone() + "1 0:1\n"))), (0, 1));
}

#[test]
fn faults_give_their_line() {
    let far = "1 1:1\n".repeat(400_000) + "1:2 1:1\n";
    for (text, at, cause) in [
        ("1 1:1\n\n# c\n1 0:1\n", 4, "index 0"),
        ("1:2 1:1\r\n1 1:1\r\n", 2, "weight"),
        ("1 1:1\n1 qid:1 1:1\n", 2, "qid"),
        ("1 3:1 2:1 3:2\n", 1, "3 appears twice"),
        ("1 1:1\n1,3 1:1\n", 2, "multilabel"),
        ("x 1:1\n", 1, "label"),
        ("1 1:\n", 1, "value"),
        ("1 1:2x\n", 1, "value"),
        ("1 -1:2\n", 1, "not an entry"),
        ("1 99999999999:2\n", 1, "too large"),
        (&far, 400_001, "weight"),
    ] {
        refused!(import(text, &based(IndexBase::One)), Error::Input { line, detail, .. } if line == Some(at) && detail.contains(cause));
    }
    refused!(import("# nothing\n", &DatasetImport::new()), Error::Input { line: None, .. });
}

fn sample(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/samples/libsvm").join(name);
    if !path.exists() {
        eprintln!("skipped: {} is absent", path.display());
    }
    path.exists().then_some(path)
}

#[test]
fn the_samples_have_their_known_facts() {
    let (_folder, run) = fresh();
    let check = |name, sizes, indices, used: Option<usize>, labels: &[(f32, usize)], sum: Option<f64>| {
        let Some(path) = sample(name) else { return };
        let data = run.import_dataset(name, path, &DatasetImport::new().layout(layout(20_000, 3))).unwrap().dataset;
        let entries: Vec<Entry> = data.pages().flat_map(|page| page.unwrap().view().entries.to_vec()).collect();
        assert_eq!((data.rows(), entries.len()), sizes, "{name}");
        let columns: BTreeSet<u32> = entries.iter().map(|entry| entry.index).collect();
        assert_eq!((*columns.first().unwrap(), data.columns() - 1), indices, "{name}");
        assert!(used.is_none_or(|used| used == columns.len()), "{name}");
        let found = data.info().unwrap().labels;
        for (label, count) in labels {
            assert_eq!(found.iter().filter(|found| *found == label).count(), *count, "{name}");
        }
        let total: f64 = entries.iter().map(|entry| f64::from(entry.value)).sum();
        assert!(sum.is_none_or(|sum| (total - sum).abs() < 1e-3), "{name}: {total}");
    };
    check("heart_scale", (270, 3378), (1, 13), None, &[(1.0, 120), (-1.0, 150)], Some(-666.40086));
    check("agaricus.txt.train", (6513, 143_286), (1, 126), Some(117), &[(0.0, 3373), (1.0, 3140)], Some(143_286.0));
    check("agaricus.txt.test", (1611, 35_442), (1, 126), Some(116), &[(0.0, 835), (1.0, 776)], Some(35_442.0));
    let grades = [(0.0, 206), (1.0, 256), (2.0, 252), (3.0, 44), (4.0, 10)];
    check("rank.test", (768, 74_663), (1, 300), Some(217), &grades, Some(49_038.0));
    check("svmlight_classification.txt", (4, 7), (2, 21), None, &[(1.0, 1), (2.0, 1), (3.0, 1), (4.0, 1)], None);
}

#[test]
fn the_multilabel_sample_has_its_label_sets() {
    let Some(path) = sample("svmlight_multilabel.txt") else { return };
    let (_folder, run) = fresh();
    let data =
        run.import_dataset("d", path, &DatasetImport::new().multilabel(true).layout(layout(1, 2))).unwrap().dataset;
    assert_eq!((data.rows(), data.entries(), data.columns()), (4, 8, 21));
    let mut info = data.info().unwrap();
    assert_eq!(info.label_ends, [2, 3, 3, 5]);
    info.labels[..2].sort_by(f32::total_cmp);
    assert_eq!(info.labels, [0.0, 1.0, 2.0, 1.0, 2.0]);
}
