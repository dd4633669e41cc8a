//! Inspects and edits a run's files, for more than one test binary.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use lastgood::Run;

#[track_caller]
pub fn assert_whole(path: &Path) {
    let findings = Run::verify(path, |_, _| ()).unwrap().findings;
    assert!(findings.is_empty(), "{findings:?}");
}

/// Every file under `folder`, with its bytes.
pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(&path));
        } else {
            found.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    found
}

pub fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}
