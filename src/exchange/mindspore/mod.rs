//! Imports a MindSpore offline dump as recorded tensors.

mod files;
mod metadata;
mod order;
mod rank;

use std::collections::HashSet;
use std::path::Path;

use super::files::fault;
use super::files::npy::Npy;
use super::progress::Progress;
use crate::catalog::StreamKind;
use crate::debugger::{Body, Device, Recording};
use crate::wait::check_interrupt;
use crate::{Error, Result, Run, TensorView};
use rank::Rank;

/// Settings for [`Run::import_dump`].
#[derive(Clone, Debug, Default)]
pub struct DumpImport<'a> {
    progress: Progress<'a>,
}

/// What [`Run::import_dump`] stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportedDump {
    /// How many tensors were recorded.
    pub tensors: usize,
    /// The steps that have tensors, ascending.
    pub steps: Vec<u64>,
    /// The ranks, ascending.
    pub ranks: Vec<u32>,
    /// The ranks with an operator that no execution order lists. Such operators go by timestamp.
    pub unordered: Vec<u32>,
}

impl<'a> DumpImport<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Is told the bytes read so far, and their total.
        progress(progress: &'a (dyn Fn(u64, u64) + Sync)) => progress = Progress(progress);
    }
}

impl Run {
    /// Records the tensors, with their values, and the graphs and devices of a MindSpore offline dump.
    ///
    /// `path` holds the `rank_<r>` folders. Iteration `i` becomes step `i + 1`. The run must have no
    /// recorded tensors yet, and a malformed dump leaves it unchanged. An import that does not finish
    /// leaves a run that refuses to be replayed, until the same import is made again.
    pub fn import_dump(&self, path: impl AsRef<Path>, import: &DumpImport<'_>) -> Result<ImportedDump> {
        let path = path.as_ref();
        let (run, recordings) = (self.path().display(), self.timeline().recordings());
        let occupied = || Error::Invalid(format!("{run} already has recorded tensors; import the dump into a new run"));
        let is_unfinished = recordings.devices()?.values().any(|device| device.backend == Device::UNFINISHED_IMPORT);
        if !is_unfinished && !recordings.steps()?.is_empty() {
            return Err(occupied());
        }
        let folders = files::numbered::<u32>(path, "rank_")?;
        if folders.is_empty() {
            return Err(fault(path, None, "it has no rank_<r> folder; give the `path` of the dump's data_dump.json"));
        }
        let ranks = folders.iter().map(|(id, folder)| Rank::scan(*id, folder)).collect::<Result<Vec<_>>>()?;
        let mut tensors: Vec<_> =
            ranks.iter().flat_map(|rank| rank.tensors.iter().map(move |tensor| (rank, tensor))).collect();
        if tensors.is_empty() {
            return Err(fault(
                path,
                None,
                "it has no .npy tensors; dump with saved_data \"tensor\" and file_format \"npy\"",
            ));
        }
        tensors.sort_by_key(|(_, tensor)| tensor.step);
        let key = |(rank, tensor): &(&Rank, &files::TensorFile)| (rank.id, tensor.step, tensor.name(), tensor.slot);
        let recorded = recordings.tensors(0..=u64::MAX)?.map(|it| it.map(|it| (it.rank, it.step, it.name, it.slot)));
        let recorded: HashSet<_> = recorded.collect::<Result<_>>()?;
        if tensors.iter().filter(|tensor| recorded.contains(&key(tensor))).count() < recorded.len() {
            return Err(occupied());
        }

        for rank in &ranks {
            for graph in &rank.graphs {
                self.record_graph(rank.id, graph.clone(), rank.device.clone())?;
            }
        }
        // A device's last record wins, so the mark stands from before the first tensor until after the last.
        let marked = tensors[0].0;
        let describe = |device| self.stream(StreamKind::Device).rank(marked.id).note(0, Body::Device(device));
        describe(Device { backend: Device::UNFINISHED_IMPORT.into(), ..marked.device.clone() })?;
        let (mut done, total) = (0, ranks.iter().map(|rank| rank.bytes).sum());
        for (rank, tensor) in tensors.iter().filter(|tensor| !recorded.contains(&key(tensor))) {
            check_interrupt()?;
            let mut array = Npy::open(&tensor.path)?;
            let bytes = array.read()?;
            let view = TensorView::from_bytes(array.dtype, &array.shape, &bytes)?;
            // An operator's type describes its outputs: the input of a ReLU is not an activation.
            let op = if tensor.is_output { tensor.op.as_str() } else { "" };
            let recording = Recording::new(tensor.name(), view).op(op).slot(tensor.slot).rank(rank.id).values(true);
            self.record(tensor.step, [recording])?;
            done += bytes.len() as u64;
            import.progress.tell(done, total);
        }
        self.end_step()?;
        describe(marked.device.clone())?;
        self.flush()?;

        let mut steps: Vec<_> = tensors.iter().map(|(_, tensor)| tensor.step).collect();
        steps.dedup();
        let unordered = ranks.iter().filter(|rank| rank.device.unordered).map(|rank| rank.id).collect();
        Ok(ImportedDump { tensors: tensors.len(), steps, ranks: ranks.iter().map(|rank| rank.id).collect(), unordered })
    }
}
