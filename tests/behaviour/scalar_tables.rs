//! Scalars in CSV and JSON Lines, and what an import does to its run.

use std::fs;
use std::path::Path;

use lastgood::exchange::{Content, Format, ScalarExport, ScalarImport};
use lastgood::{Error, Result, Run, State, Status, Summary, Which};

use crate::support::{crash, fresh, refused};

/// Every value, as text so that NaN equals NaN.
pub fn listed(run: &Run) -> String {
    let scalar = |name: String| {
        let series = run.scalars(&name).unwrap();
        let points = series.steps.iter().zip(&series.values).map(|(step, value)| format!(" {step}={value:?}"));
        format!("{name}:{}", points.collect::<String>())
    };
    run.timeline().scalar_names().unwrap().into_iter().map(scalar).collect::<Vec<_>>().join("; ")
}

pub fn warnings(run: &Run) -> Vec<String> {
    run.take_warnings().iter().map(ToString::to_string).collect()
}

pub fn import(run: &Run, path: &Path) -> Result<u64> {
    Ok(run.import_scalars(path, &ScalarImport::new())?.points)
}

fn import_text(run: &Run, name: &str, text: impl AsRef<[u8]>) -> Result<u64> {
    let path = run.path().with_file_name(name);
    fs::write(&path, text).unwrap();
    import(run, &path)
}

#[test]
fn each_tools_layout_gives_the_same_scalars() {
    let wide = "step,acc,loss\n0,,1.5\n10,0.25,\n10,,NaN\n";
    let utf16 = [0xfeff].into_iter().chain(wide.replace(',', "\t").encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let files: [(&str, Vec<u8>); 9] = [
        ("lightning.csv", wide.into()),
        ("excel.TSV", utf16),
        ("long.csv", "Step,Name,Value\n10,loss,nan\n0,loss,1.5\nStep,Name,Value\n10,acc,.25".into()),
        ("german.CSV", "\u{feff}Run 7;step\r\n;;\r\nSTEP;acc;loss;\r\n0;;1,5;\r\n10;0,25;NaN;\r\n".into()),
        ("pandas.csv", ",_step,_timestamp,acc,loss\n0,0.0,1.7e9,,1.5\n1,10.0,1.8e9,0.25,nan\n".into()),
        ("keras.csv", "epoch,acc,loss\n0,NA,1.5\n10,0.25,nan\n".into()),
        ("quoted.csv", "\"Step\",\"acc\",\"loss\"\n\"0\",\"\",\"1,5\"\n\"10\",\"0,25\",\"NaN\"\n".into()),
        ("wide.jsonl", "{\"_step\":0,\"loss\":1.5}\r\n\n{\"acc\": 0.25, \"loss\": NaN, \"_step\": 10}".into()),
        (
            "long.NDJSON",
            r#"{"step":0,"tag":"loss","value":1.5}
               {"Step":10.0,"Name":"loss","Value":"NaN"}
               {"step":"10","metric":"acc","value":0.25}"#
                .into(),
        ),
    ];
    for (name, text) in files {
        let (_folder, run) = fresh();
        assert_eq!(import_text(&run, name, text).unwrap(), 3, "{name}");
        assert_eq!((listed(&run).as_str(), warnings(&run)), ("acc: 10=0.25; loss: 0=1.5 10=NaN", vec![]), "{name}");
    }
}

#[test]
fn tensorboards_download_is_named_after_its_file_and_keeps_its_times() {
    let (folder, run) = fresh();
    import_text(&run, "loss.csv", "Wall time,Step,Value\n1622543341.25,0,1.5\n1622543342500,5,2\n").unwrap();
    let out = folder.path().join("out.csv");
    run.timeline().export_scalars(&out, &ScalarExport::new()).unwrap();
    let expected = "step,name,value,wall_time\n0,loss,1.5,1622543341.250\n5,loss,2.0,1622543342.500\n";
    assert_eq!(fs::read_to_string(&out).unwrap(), expected);
    assert_eq!(Content::of_source(&out, None).unwrap(), Content::Scalars);
    fs::write(&out, "epoch,steps,label\n1,2,0\n").unwrap();
    assert_eq!(Content::of_source(&out, None).unwrap(), Content::Dataset);
    let as_libsvm = run.import_scalars(&out, &ScalarImport::new().format(Format::Libsvm));
    refused!(as_libsvm, Error::Invalid(text) if text.ends_with("tensorboard, csv, jsonl"));
}

#[test]
fn what_is_left_out_is_counted() {
    let (_folder, run) = fresh();
    import_text(&run, "a.csv", "step,phase,loss\n1,train,2\n1,eval,3\n").unwrap();
    import_text(&run, "a.jsonl", r#"{"step":2,"note":"a \"NaN","eval":{"loss":-Infinity}}"#).unwrap();
    assert_eq!(listed(&run), "eval/loss: 2=-inf; loss: 1=3.0");
    let [repeat, text, note] = &warnings(&run)[..] else { panic!("expected three warnings") };
    assert!(repeat.ends_with("1 value for which a later row gives the same step another value (\"loss\")"), "{repeat}");
    assert!(text.ends_with("a.csv: skipped 2 values of a kind other than a number (\"phase\")"), "{text}");
    assert!(note.ends_with("(\"note\")"), "{note}");
}

#[test]
fn a_bad_file_imports_nothing_and_names_the_line() {
    let (_folder, run) = fresh();
    let files: [(&str, &[u8], u64, &str); 12] = [
        ("a.csv", b"step,loss\n1,2\n2,oops\n", 3, "\"oops\" is not a number"),
        ("a.csv", b"step,loss\n1,oops\n2,2\n", 2, "\"oops\" is not a number"),
        ("a.csv", b"step,loss\r\n1,2\r\n\r\n-2,3\r\n", 4, "whole number"),
        ("a.csv", b"step,loss\n1.5,2\n", 2, "whole number"),
        ("a.csv", b"step,loss,acc\n1,2,3\n2,2", 3, "2 cells"),
        ("a.csv", b"step;loss\n1;1,234\n", 2, "ambiguous"),
        ("a.csv", b"step,loss,loss\n1,2,3\n", 1, "two columns"),
        ("a.csv", b"step,name,value\n1,a,2\n2,,3\n", 3, "name needs"),
        ("a.csv", b"step,name,value\n1,pr\xe9cision,2\n", 2, "UTF-8"),
        ("a.jsonl", b"{\"step\":1,\"a\":2}\n{\"step\":2,\"a", 2, "JSON object"),
        ("a.jsonl", b"{\"step\":1,\"a\":2}\n{\"a\":2}", 2, "no step"),
        ("a.jsonl", b"{\"step\":1,\"name\":\"a\",\"value\":[]}", 1, "not a number"),
    ];
    for (name, text, at, cause) in files {
        refused!(import_text(&run, name, text), Error::Input { line, detail, .. } if line == Some(at) && detail.contains(cause));
    }
    refused!(import_text(&run, "a.csv", "step,loss\n"), Error::Input { detail, .. } if detail.contains("no scalars"));
    assert_eq!((listed(&run), warnings(&run)), (String::new(), vec![]));
}

#[test]
fn names_and_values_survive_a_round_trip_and_formulas_stay_text() {
    let (folder, run) = fresh();
    let names = ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "'=a", "'a", "a,\"b\"\nc;d", "step", "1,5", "NaN", "é"];
    let mut rng = fastrand::Rng::with_seed(1);
    let edges = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, f64::MAX, 5e-324];
    let values = edges.into_iter().chain(std::iter::repeat_with(|| rng.f64() * 10f64.powi(rng.i32(-30..30))));
    for (step, value) in (0..1100).chain([u64::MAX]).zip(values) {
        run.log(step, names.map(|name| (name, value))).unwrap();
    }
    for name in ["out.csv", "out.tsv", "out.jsonl", "out.csv.gz"] {
        let (path, (_other, copy)) = (folder.path().join(name), fresh());
        let written = run.timeline().export_scalars(&path, &ScalarExport::new()).unwrap().points;
        assert_eq!((written, import(&copy, &path).unwrap()), (13 * 1101, 13 * 1101));
        assert!(listed(&copy) == listed(&run), "{name}");
    }
    for row in csv::Reader::from_path(folder.path().join("out.csv")).unwrap().records() {
        assert!(!row.unwrap()[1].trim_start().starts_with(['=', '+', '-', '@']));
    }
    let export =
        |name: &str| run.timeline().export_scalars(folder.path().join("b.csv"), &ScalarExport::new().names([name]));
    assert_eq!(export("step").unwrap().points, 1101);
    refused!(export("loss"), Error::Unknown { .. });
}

#[test]
fn an_import_is_not_training() {
    let status = |run: &Run| {
        run.close().unwrap();
        let summary = Summary::read(run.path()).unwrap();
        (summary.status, summary.step)
    };
    let (_folder, run) = fresh();
    import_text(&run, "a.csv", "step,loss\n7,1\n").unwrap();
    assert_eq!(status(&run), (Status::Finished, 7));

    let run = Run::open(run.path()).unwrap();
    run.commit(7, State::new()).unwrap();
    run.log(8, [("loss", 2.0)]).unwrap();
    let run = crash(run);
    run.resume(Which::Newest).unwrap();
    run.log(7, [("loss", 3.0)]).unwrap();
    import_text(&run, "a.csv", "step,loss\n7,4\n8,5\n").unwrap();
    (0..2000).for_each(|_| run.log(9, [("loss", 6.0)]).unwrap());
    assert_eq!((listed(&run).as_str(), warnings(&run)), ("loss: 7=4.0 8=5.0 9=6.0", vec![]));

    let run = crash(run);
    import_text(&run, "a.csv", "step,acc\n1,1\n").unwrap();
    assert_eq!(status(&run), (Status::Crashed, 9));
}

#[test]
fn a_resume_from_the_start_says_that_imported_scalars_leave_the_timeline() {
    for (reopened, has_weights) in [(false, false), (true, false), (true, true)] {
        let (_folder, mut run) = fresh();
        has_weights.then(|| run.commit(0, State::new()).unwrap());
        import_text(&run, "a.csv", "step,loss\n7,1\n").unwrap();
        if reopened {
            run.close().unwrap();
            run = Run::open(run.path()).unwrap();
        }
        run.resume(Which::Newest).unwrap();
        let said = run.take_warnings().iter().map(ToString::to_string).collect::<Vec<_>>().concat();
        assert!(said.contains("values of loss leave the timeline") && said.contains("attempt 1"), "{said}");
        assert_eq!(run.timeline_of(1).unwrap().scalars("loss").unwrap().steps, [7]);

        run.log(1, [("loss", 2.0)]).unwrap();
        let run = crash(run);
        run.resume(Which::Newest).unwrap();
        assert!(run.take_warnings().is_empty(), "after a crash, the same steps come again");
    }
}
