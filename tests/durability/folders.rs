//! What users do to a run's folder: they copy, move and delete it.

use std::fs;
use std::path::Path;

use lastgood::{Error, ErrorKind, Run, Status, Summary, Warning, Which};

use crate::support::*;

fn copy(from: &Path, to: &Path, wanted: impl Fn(&Path) -> bool) {
    for (file, bytes) in files(from) {
        let name = file.strip_prefix(from).unwrap();
        if wanted(name) {
            fs::create_dir_all(to.join(name).parent().unwrap()).and_then(|()| fs::write(to.join(name), bytes)).unwrap();
        }
    }
}

#[test]
fn a_copy_of_a_live_run_opens_at_what_it_holds() {
    for torn_bytes in [0, 30] {
        let (folder, path) = place();
        let (run, copied) = (Run::open(&path).unwrap(), folder.path().join("copy"));
        train(&run, 1..=2);
        let end = fs::read(path.join("journal")).unwrap().len() + torn_bytes;
        train(&run, 3..=4);
        copy(&path, &copied, |_| true);
        edit(&copied.join("journal"), |bytes| bytes.truncate(end));

        let report = Run::verify(&copied, |_, _| ()).unwrap();
        assert_eq!((report.findings.len(), report.warnings.len()), (0, 1));
        for copy in [Run::open_readonly(&copied).unwrap(), Run::open(&copied).unwrap()] {
            let warnings = copy.take_warnings();
            assert!(matches!(warnings[..], [Warning::JournalBehind { checkpoint: Some(2), .. }]), "{warnings:?}");
            assert_trained(&copy, 2);
        }
        let copy = Run::open(&copied).unwrap();
        assert_eq!(files(&copied.join("packs")).len(), 4, "the packs of the missing entries are kept");
        assert_eq!(copy.resume(Which::Newest).unwrap().unwrap().step(), 2);
        train(&copy, [3]);
        assert!(copy.take_warnings().is_empty());
        assert_whole(&copied);
    }
}

#[test]
fn a_folder_that_goes_under_a_handle_is_not_called_damaged() {
    let fates: [fn(&Path); 3] = [
        |path| fs::remove_dir_all(path).unwrap(),
        |path| fs::rename(path, path.with_file_name("moved")).unwrap(),
        |path| fs::remove_dir_all(path).and_then(|()| fs::create_dir(path)).unwrap(),
    ];
    for (fate, replaced) in fates.into_iter().flat_map(|fate| [(fate, false), (fate, true)]) {
        let (_folder, path) = trained(1);
        let (run, reader) = (Run::open(&path).unwrap(), Run::open_readonly(&path).unwrap());
        let loaded = run.load(1).unwrap();
        fate(&path);
        let successor = replaced.then(|| Run::open(&path).unwrap());
        successor.iter().for_each(|new| train(new, 1..=2));
        run.log(2, [("loss", 9.0)]).unwrap();
        let errors = [
            run.flush().unwrap_err(),
            run.commit(2, state(2, &weights(7))).unwrap_err(),
            loaded.tensor("weights").unwrap().to_bytes().unwrap_err(),
            reader.steps().unwrap_err(),
            run.close().unwrap_err(),
        ];
        for error in errors {
            assert!(matches!(error, Error::Gone { .. }) && error.kind() == ErrorKind::Reopen, "{error}");
        }
        assert_eq!(path.join("db").exists(), replaced);
        if let Some(new) = successor {
            assert!(!path.join("db/closed").exists());
            assert_trained(&new, 2);
            assert_whole(&path);
        }
    }
}

#[test]
fn a_url_is_not_made_a_folder() {
    let (_folder, path) = trained(1);
    let run = Run::open_readonly(&path).unwrap();
    for url in ["memory://bucket/x", "ftp:/bucket/x"] {
        for error in [Run::open(url).unwrap_err(), Run::open_readonly(url).unwrap_err(), run.fork(url, 1).unwrap_err()]
        {
            assert!(matches!(error, Error::UnsupportedUrl { .. }), "{error}");
        }
    }
    assert!(!Path::new("memory:").exists() && !Path::new("ftp:").exists());
    run.fork(path.with_file_name("lr:/0.1"), 1).unwrap();
}

#[test]
fn a_writer_that_ends_before_its_first_write_has_crashed() {
    let status = |path: &Path| Summary::read(path).unwrap().status;
    let ((_new, new), (_old, old)) = (place(), trained(1));
    for path in [&new, &old] {
        Run::open(path).unwrap().close().unwrap();
        assert_eq!(status(path), Status::Finished);
        let (run, killed) = (Run::open(path).unwrap(), path.with_file_name("killed"));
        copy(path, &killed, |name| !name.starts_with("db"));
        assert_eq!(status(&killed), Status::Crashed);
        run.abort().unwrap();
        assert_eq!(status(path), Status::Crashed);
        Run::open(path).unwrap().close().unwrap();
        assert_eq!(status(path), Status::Crashed, "only training clears a crash");
    }
}
