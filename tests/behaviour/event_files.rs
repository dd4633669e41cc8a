//! TensorBoard's event files. The Python tests check them against TensorBoard itself.

use std::fs;
use std::path::{Path, PathBuf};

use lastgood::exchange::{Format, ScalarExport};
use lastgood::{Error, Run};

use crate::scalar_tables::{import, listed, warnings};
use crate::support::{fresh, refused};

/// An event file with these values of `loss`, from step 1.
fn exported(path: PathBuf, values: &[f64]) -> PathBuf {
    let (_folder, run) = fresh();
    (1..).zip(values).for_each(|(step, value)| run.log(step, [("loss", *value)]).unwrap());
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    run.timeline().export_scalars(&path, &ScalarExport::new()).unwrap();
    path
}

#[test]
fn the_samples_have_their_known_facts() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/samples/tfevents");
    if !samples.is_dir() {
        return eprintln!("skipped: {} is absent", samples.display());
    }
    let (_folder, run) = fresh();
    let points = ["strict", "lax", "duplicate_steps"].map(|name| import(&run, &samples.join(name)).unwrap());
    assert_eq!((points, warnings(&run)), ([100, 330, 400], vec![]));
    let steps = |name| run.scalars(name).unwrap().steps;
    let value = |name, at: usize| run.scalars(name).unwrap().values[at] as f32;
    assert!(steps("strict/foo").into_iter().eq((0..500).step_by(5)));
    assert_eq!((value("strict/foo", 0), value("strict/foo", 99)), (1.4962566, 1.2120903));
    assert!(["lax/foo", "lax/bar_1", "lax/bar_2"].into_iter().all(|name| steps(name).into_iter().eq(0..110)));
    assert_eq!((value("lax/foo", 0), value("lax/foo", 109)), (1.2587659, 1.4174271));
    assert!(["dup_steps/foo", "dup_steps/bar"].into_iter().all(|name| steps(name).into_iter().eq(0..200)));
    assert_eq!(value("dup_steps/foo", 90), 1.521034);
}

#[test]
fn a_file_cut_anywhere_imports_up_to_the_cut() {
    let (folder, run) = fresh();
    let path = exported(folder.path().join("a.tfevents"), &[1.0, 2.0, 3.0]);
    let whole = fs::read(&path).unwrap();
    let two = fs::read(exported(folder.path().join("b.tfevents"), &[1.0, 2.0])).unwrap().len();
    for (length, zeros) in (two + 1..whole.len()).flat_map(|length| [(length, 0), (length.min(whole.len() - 4), 512)]) {
        fs::write(&path, [&whole[..length], &vec![0; zeros]].concat()).unwrap();
        assert_eq!(import(&run, &path).unwrap(), 2, "cut at {length}");
        let [warning] = &warnings(&run)[..] else { panic!("cut at {length}: expected one warning") };
        assert!(warning.ends_with(&format!("is cut short, and was read up to byte {two}")), "{warning}");
    }
    assert_eq!(listed(&run), "loss: 1=1.0 2=2.0");
}

#[test]
fn damage_before_the_last_record_imports_nothing() {
    let (folder, run) = fresh();
    let path = exported(folder.path().join("a.tfevents"), &[1.0, 2.0, 3.0]);
    let whole = fs::read(&path).unwrap();
    for at in 0..whole.len() * 2 / 3 {
        let mut bytes = whole.clone();
        bytes[at] ^= 0x10;
        fs::write(&path, bytes).unwrap();
        refused!(import(&run, &path), Error::Input { .. });
    }
    assert_eq!(listed(&run), "");
}

#[test]
fn later_files_win_and_sub_folders_prefix_the_names() {
    let (folder, run) = fresh();
    let logs = folder.path().join("logs");
    exported(logs.join("train/events.out.tfevents.2"), &[f64::NAN]);
    exported(logs.join("train/events.out.tfevents.1"), &[1.0, f64::NEG_INFINITY]);
    exported(logs.join("eval/a/events.out.tfevents.1"), &[3.0]);
    fs::write(logs.join("train/._events.out.tfevents.1"), "what macOS leaves in archives").unwrap();
    import(&run, &logs).unwrap();
    assert_eq!(listed(&run), "eval/a/loss: 1=3.0; train/loss: 1=NaN");
    assert_eq!(Format::of_source(run.path()), None);
}

#[test]
fn an_export_never_doubles_the_steps_in_a_folder() {
    let (folder, run) = fresh();
    let export = |run: &Run, name| {
        let export = ScalarExport::new().format(Format::TensorBoard);
        run.timeline().export_scalars(folder.path().join(name), &export).map(|exported| exported.points)
    };
    refused!(export(&run, "board"), Error::Invalid(_));
    run.log(1, [("loss", 1.0)]).unwrap();
    assert_eq!((export(&run, "board").unwrap(), export(&run, "board").unwrap()), (1, 1));
    assert_eq!(fs::read_dir(folder.path().join("board")).unwrap().count(), 1);
    exported(folder.path().join("used/events.out.tfevents.1"), &[1.0]);
    refused!(export(&run, "used"), Error::Input { detail, .. } if detail.contains("new folder"));
    refused!(export(&run, "A.TFEVENTS"), Error::Invalid(_));
    run.log(u64::MAX, [("loss", 1.0)]).unwrap();
    refused!(export(&run, "board"), Error::Invalid(_));
}
