//! Exporting a data set as LIBSVM.

use std::fs;

use lastgood::Error;
use lastgood::exchange::{DatasetExport, DatasetImport, IndexBase};
use lastgood::pages::{Entry, Page};

use crate::support::{damage_row, fresh, layout, numbered, refused, write};

#[test]
fn an_export_imports_to_the_same_bits() {
    let (folder, run) = fresh();
    let (path, mut random) = (folder.path().join("out.txt"), fastrand::Rng::with_seed(5));
    let edges = [-0.0, f32::MAX, f32::MIN_POSITIVE, 1e-45, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let mut floats = edges.into_iter().chain((0..).map(|_| f32::from_bits(random.u32(..))).filter(|x| x.is_finite()));
    let mut rows = Page::new();
    for row in 0..500 {
        rows.push_row([0, 1, 2, 3, 4, 5, u32::MAX].into_iter().zip(&mut floats).take(7 - row % 8));
        rows.info.labels.extend(floats.by_ref().take(1 + row % 3));
        rows.info.label_ends.push(rows.info.labels.len() as u64);
        rows.info.weights.push(row as f32 / 7.0);
        rows.info.qids.push(row as u64 / 9);
    }
    let data = write(&run, "d", &rows, &layout(1000, 2));
    for base in [IndexBase::Zero, IndexBase::One] {
        assert!(data.export(&path, &DatasetExport::new().index_base(base)).unwrap().side_files.is_empty());
        let import = DatasetImport::new().layout(layout(1000, 2)).index_base(base).multilabel(true);
        assert_eq!(run.import_dataset("e", &path, &import).unwrap().dataset.fingerprint(), data.fingerprint());
    }
}

#[test]
fn margins_and_groups_that_no_qid_gives_go_to_side_files() {
    let (folder, run) = fresh();
    let mut rows = numbered(9);
    rows.info.qids = vec![4; 9];
    rows.info.base_margins = (0..9).map(|row| row as f32 / 2.0).collect();
    let view = write(&run, "d", &rows, &layout(64, 2)).with_shards(&[0]).unwrap();
    let report = view.export(folder.path().join("out"), &DatasetExport::new()).unwrap();
    assert_eq!(report.side_files, ["out.base_margin", "out.group"].map(|name| folder.path().join(name)));
    let texts: Vec<_> = report.side_files.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    assert_eq!(texts, ["0\n0.5\n1\n3\n3.5\n4\n", "3\n3\n"]);
}

#[test]
fn a_failed_export_leaves_the_folder_as_it_was() {
    let (folder, run) = fresh();
    let path = folder.path().join("out");
    let export = |rows: &Page| write(&run, "d", rows, &layout(8192, 1)).export(&path, &DatasetExport::new());
    fs::write(&path, "old").unwrap();

    let data = write(&run, "d", &numbered(1000), &layout(8192, 1));
    damage_row(&run, 400);
    refused!(data.export(&path, &DatasetExport::new()), Error::Damaged { .. });

    let mut blank = Page::new();
    blank.push_row(Vec::<Entry>::new());
    blank.info.label_ends.push(0);
    refused!(export(&blank), Error::Invalid(text) if text.contains("row 0"));

    fs::write(folder.path().join("out.weight"), "1\n").unwrap();
    refused!(export(&numbered(1)), Error::Input { path, .. } if path.ends_with("out.weight"));
    assert_eq!((fs::read_to_string(&path).unwrap(), fs::read_dir(folder.path()).unwrap().count()), ("old".into(), 3));
}
