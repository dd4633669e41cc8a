//! Imports a MindSpore offline dump as recorded tensors.

mod files;
mod metadata;
mod order;
mod rank;

use std::path::Path;

use super::npy::Npy;
use crate::debugger::Recording;
use crate::{Error, Result, Run, TensorView};
use rank::Rank;

/// What [`Run::import_dump`] stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DumpReport {
    /// How many tensors were recorded.
    pub tensors: u64,
    /// The steps that have tensors, ascending.
    pub steps: Vec<u64>,
    /// The ranks, ascending.
    pub ranks: Vec<u32>,
    /// The ranks with an operator that no execution order lists. Such operators go by timestamp.
    pub unordered: Vec<u32>,
}

impl Run {
    /// Records the tensors, with their values, and the graphs and devices of a MindSpore offline dump.
    ///
    /// `path` holds the `rank_<r>` folders. Iteration `i` becomes step `i + 1`. The run must have no
    /// recorded tensors yet, and a malformed dump leaves it unchanged. `progress` is given the number
    /// of bytes done and their total.
    pub fn import_dump(&self, path: impl AsRef<Path>, progress: impl Fn(u64, u64)) -> Result<DumpReport> {
        let path = path.as_ref();
        if !self.timeline().recordings().steps()?.is_empty() {
            let run = self.path().display();
            return Err(Error::Invalid(format!("{run} already has recorded tensors; import the dump into a new run")));
        }
        let folders = files::numbered::<u32>(path, "rank_")?;
        if folders.is_empty() {
            return Err(refuse(path, "it has no rank_<r> folder; give the `path` of the dump's data_dump.json"));
        }
        let ranks = folders.iter().map(|(id, folder)| Rank::scan(*id, folder)).collect::<Result<Vec<_>>>()?;
        let mut tensors: Vec<_> =
            ranks.iter().flat_map(|rank| rank.tensors.iter().map(|tensor| (rank.id, tensor))).collect();
        if tensors.is_empty() {
            return Err(refuse(
                path,
                "it has no .npy tensors; dump with saved_data \"tensor\" and file_format \"npy\"",
            ));
        }
        tensors.sort_by_key(|(_, tensor)| tensor.step);

        for rank in &ranks {
            for graph in &rank.graphs {
                self.record_graph(rank.id, graph.clone(), rank.device.clone())?;
            }
        }
        let (mut done, total) = (0, ranks.iter().map(|rank| rank.bytes).sum());
        for (rank, tensor) in &tensors {
            let mut array = Npy::open(&tensor.path)?;
            let bytes = array.read()?;
            let view = TensorView::from_bytes(array.dtype, &array.shape, &bytes)?;
            // An operator's type describes its outputs: the input of a ReLU is not an activation.
            let op = if tensor.is_output { tensor.op.as_str() } else { "" };
            let recording = Recording::new(tensor.name(), view).op(op).slot(tensor.slot).rank(*rank).values(true);
            self.record(tensor.step, [recording])?;
            done += bytes.len() as u64;
            progress(done, total);
        }
        self.end_step()?;
        self.flush()?;

        let mut steps: Vec<_> = tensors.iter().map(|(_, tensor)| tensor.step).collect();
        steps.dedup();
        let unordered = ranks.iter().filter(|rank| rank.device.unordered).map(|rank| rank.id).collect();
        Ok(DumpReport {
            tensors: tensors.len() as u64,
            steps,
            ranks: ranks.iter().map(|rank| rank.id).collect(),
            unordered,
        })
    }
}

fn refuse(path: &Path, detail: impl Into<String>) -> Error {
    Error::Input { path: path.to_owned(), line: None, detail: detail.into() }
}
