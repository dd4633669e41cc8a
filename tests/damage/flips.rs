//! A thousand flipped bits and truncations give the right bytes or an error, and nothing else.

use std::fs;
use std::ops::Range;
use std::path::Path;

use lastgood::{Error, ErrorKind, Run, Warning, Which};

use crate::support::*;

#[test]
fn the_first_five_hundred() {
    in_child(&[], |folder| try_damage(folder, 0..500));
}

#[test]
fn the_second_five_hundred() {
    in_child(&[], |folder| try_damage(folder, 500..1000));
}

#[test]
#[ignore = "it takes minutes"]
fn ten_thousand_more() {
    try_damage(tempfile::tempdir().unwrap().path(), 1000..11_000);
}

fn try_damage(folder: &Path, seeds: Range<u64>) {
    let (_sample, path) = sample();
    let original = files(&path);
    let targets: Vec<_> = original.iter().filter(|(_, bytes)| !bytes.is_empty()).collect();
    for kind in ["FORMAT", "journal", "packs/", "db/db", "db/conf", "db/snap.", "db/head", "db/closed"] {
        let prefix = format!("{}/{kind}", path.display());
        assert!(targets.iter().any(|(file, _)| file.to_str().unwrap().starts_with(&prefix)), "there is no {kind}");
    }
    for seed in seeds {
        fs::remove_dir_all(&path).unwrap();
        for (file, bytes) in &original {
            fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, bytes)).unwrap();
        }
        let (mut rng, (file, bytes)) = (fastrand::Rng::with_seed(seed), targets[seed as usize % targets.len()]);
        // sled pads its file with zeros, where a flip proves little.
        let (at, cut) = (rng.usize(..=bytes.iter().rposition(|&byte| byte != 0).unwrap()), rng.u8(..4) == 0);
        edit(file, |bytes| if cut { bytes.truncate(at) } else { bytes[at] ^= 1 << rng.u8(..8) });
        fs::write(folder.join("case"), format!("seed {seed}: {}, byte {at}, cut: {cut}", file.display())).unwrap();
        check(&path, file);
    }
}

fn check(path: &Path, file: &Path) {
    let read = |run: &lastgood::Result<Run>| run.as_ref().map_or_else(|error| vec![error.clone()], read_all);
    let mut errors = read(&Run::open_readonly(path));
    let writer = Run::open(path);
    errors.extend(read(&writer));
    // A flip can turn the format's number into a later one, which is refused by name.
    if matches!(errors.first(), Some(Error::NewerFormat { .. })) {
        return assert!(file.ends_with("FORMAT"));
    }
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::Damage), "{errors:?}");
    if !errors.is_empty() {
        assert!(file.parent() != Some(&path.join("db")), "the journal makes up for db/: {errors:?}");
        let findings = Run::verify(path, |_, _| ()).unwrap().findings;
        assert!(findings.iter().map(|finding| &finding.file).eq([file]), "{findings:?}");
    }
    match writer {
        Ok(run) => {
            let step = run.resume(Which::Newest).unwrap().unwrap().step();
            let warned = run.take_warnings().iter().any(|warning| matches!(warning, Warning::SkippedCheckpoint { .. }));
            assert_eq!(step < LAST, warned);
            read_checkpoint(&run, step).unwrap();
            run.commit(10, state(10, &weights(10))).unwrap();
            read_checkpoint(&run, 10).unwrap();
        }
        Err(_) => {
            assert_eq!(Run::repair(path).unwrap().lost_entries, 0);
            assert!(read(&Run::open_readonly(path)).is_empty());
        }
    }
}
