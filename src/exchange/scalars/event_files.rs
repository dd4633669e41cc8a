//! Where event files lie, for reading and for writing.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::IoContext;
use crate::exchange::files::fault;
use crate::exchange::files::source::extension;
use crate::wait::check_interrupt;
use crate::{Error, Result};

/// TensorBoard reads the files that have this in their name.
const MARK: &str = "tfevents";
/// Always the same, so that a second export replaces the first.
const EXPORT_NAME: &str = "events.out.tfevents.0.lastgood";

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

pub(super) fn is_event_file(path: &Path) -> bool {
    name_of(path).to_lowercase().contains(MARK)
}

/// The event files in and below a folder, by the prefix that their sub-folder gives to names.
///
/// Each list is sorted by name, which starts with the time at which the file was begun.
pub(super) fn find(folder: &Path) -> Result<BTreeMap<String, Vec<PathBuf>>> {
    let mut found = BTreeMap::<String, Vec<PathBuf>>::new();
    // Hidden files are the leftovers of copies and archives, such as macOS's `._events.out...`.
    let walk = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| !entry.file_name().as_bytes().starts_with(b".")) {
        check_interrupt()?;
        let path = entry.doing("list", folder)?.into_path();
        if is_event_file(&path) && path.is_file() && !matches!(extension(&path).as_str(), "csv" | "tsv" | "jsonl") {
            let below = path.parent().and_then(|parent| parent.strip_prefix(folder).ok());
            let prefix = below.into_iter().flatten().map(|part| part.to_string_lossy() + "/").collect();
            found.entry(prefix).or_default().push(path);
        }
    }
    Ok(found)
}

/// The file that an export to `path` writes. A folder is made if need be.
pub(super) fn target(path: &Path) -> Result<PathBuf> {
    if is_event_file(path) && !path.is_dir() && !path.as_os_str().as_bytes().ends_with(b"/") {
        return match name_of(path).contains(MARK) && !name_of(path).to_lowercase().ends_with(".gz") {
            true => Ok(path.into()),
            false => Err(Error::Invalid(format!(
                "TensorBoard would not read {}; write {MARK} in lower case, without .gz",
                path.display()
            ))),
        };
    }
    std::fs::create_dir_all(crate::store::local_path(path)?).doing("create", path)?;
    for entry in std::fs::read_dir(path).doing("list", path)? {
        let other = entry.doing("list", path)?.path();
        let name = name_of(&other);
        if name.contains(MARK) && name != EXPORT_NAME && !name.starts_with('.') && other.is_file() {
            let detail = format!("TensorBoard would mix the export with {name:?}, which lies here; give a new folder");
            return Err(fault(path, None, detail));
        }
    }
    Ok(path.join(EXPORT_NAME))
}
