//! Finds a dump's folders and tensor files, and reads what their names say.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::Result;
use crate::error::IoContext;
use crate::exchange::files::{fault, source};
use crate::exchange::progress::Progress;

const PATTERN: &str = "<op_type>.<op_name>.<task>.<stream>.<timestamp>.<input|output>.<slot>.<format>[.<dtype>].npy";

pub(super) struct TensorFile {
    pub path: PathBuf,
    pub graph: u32,
    pub step: u64,
    pub op: String,
    pub node: String,
    pub timestamp: u64,
    pub is_output: bool,
    pub slot: u32,
    /// Its node's place in the graph's execution order.
    pub position: Option<usize>,
}

impl TensorFile {
    /// Reads from the right, since only the operator's name may hold dots.
    fn parse(path: &Path, name: &str, graph: u32, step: u64) -> Option<Self> {
        let fields: Vec<_> = name.strip_suffix(".npy").unwrap_or(name).split('.').collect();
        [1, 2].into_iter().find_map(|trailing| {
            let fields = &fields[..fields.len().checked_sub(trailing)?];
            let &[op, ref node @ .., _task, _stream, timestamp, side @ ("input" | "output"), slot] = fields else {
                return None;
            };
            Some(TensorFile {
                path: path.to_owned(),
                graph,
                step,
                op: op.into(),
                node: Some(node.join(".")).filter(|node| !node.is_empty())?,
                timestamp: timestamp.parse().ok()?,
                is_output: side == "output",
                slot: slot.parse().ok()?,
                position: None,
            })
        })
    }

    /// The name that it is recorded under.
    pub fn name(&self) -> String {
        if self.is_output { self.node.clone() } else { format!("{}/input", self.node) }
    }
}

/// The tensor files in the folder of one graph.
pub(super) fn tensors(folder: &Path, graph: u32) -> Result<Vec<TensorFile>> {
    let mut found = Vec::new();
    for (iteration, folder) in numbered::<u32>(folder, "")? {
        let long_names = long_names(&folder)?;
        for path in entries(&folder)?.iter().filter(|path| path.extension().is_some_and(|end| end == "npy")) {
            let own = path.file_name().unwrap_or_default().to_string_lossy();
            let name = long_names.get(&*own).map_or(&*own, String::as_str);
            let tensor = TensorFile::parse(path, name, graph, u64::from(iteration) + 1);
            found.push(tensor.ok_or_else(|| fault(path, None, format!("its name is not {PATTERN}; move it away")))?);
        }
    }
    Ok(found)
}

/// A name that is too long for the file system becomes a number. This gives the full names, by the files'.
fn long_names(folder: &Path) -> Result<HashMap<String, String>> {
    let (path, mut names) = (folder.join("mapping.csv"), HashMap::new());
    if path.is_file() {
        let mut blocks = source::text(&path, Progress::default())?;
        while let Some(block) = blocks.next()? {
            for (_, line) in block.lines() {
                let cell = |text: &str| text.trim().trim_matches('"').to_owned();
                names.extend(
                    String::from_utf8_lossy(line).split_once([',', ';', '\t']).map(|(a, b)| (cell(a), cell(b))),
                );
            }
        }
    }
    Ok(names)
}

/// The folders whose name is `prefix` and a number, ascending.
pub(super) fn numbered<N: FromStr + Ord>(folder: &Path, prefix: &str) -> Result<Vec<(N, PathBuf)>> {
    let number = |path: &Path| path.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok();
    let folders = entries(folder)?.into_iter().filter(|path| path.is_dir());
    let mut found: Vec<(N, _)> = folders.filter_map(|path| Some((number(&path)?, path))).collect();
    found.sort();
    Ok(found)
}

/// A folder's entries, sorted, without hidden ones such as the `._` files of macOS archives.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).doing("list", folder)? {
        let entry = entry.doing("list", folder)?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}
