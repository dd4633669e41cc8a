//! Commits a file's tensors as a checkpoint.

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use super::stretch::Found;
use super::{numpy_read, resolve, shards};
use crate::exchange::files::fault;
use crate::exchange::progress::Progress;
use crate::exchange::{Content, Format};
use crate::store::Source;
use crate::{Error, Result, Run, State, Value};

/// Settings for [`Run::import_tensors`].
#[derive(Clone, Debug, Default)]
pub struct TensorImport<'a> {
    format: Option<Format>,
    step: u64,
    key: Option<String>,
    progress: Progress<'a>,
}

/// What [`Run::import_tensors`] committed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportedTensors {
    /// The checkpoint's step.
    pub step: u64,
    /// How many tensors it has.
    pub tensors: usize,
    /// Their size.
    pub bytes: u64,
}

impl<'a> TensorImport<'a> {
    /// The defaults: the format by the file's name, step 0, and each tensor at the top of the state.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Reads the file in this format, whatever its name.
        format(format: Format) => format = Some(format);
        /// The checkpoint's step, which must be after the run's newest checkpoint.
        step(step: u64) => step = step;
        /// Puts the tensors under this part of the state, such as `model` or `models/teacher`.
        key(key: impl Into<String>) => key = Some(key.into());
        /// Is told the bytes read so far, and their total.
        progress(progress: &'a (dyn Fn(u64, u64) + Sync)) => progress = Progress(progress);
    }
}

impl Run {
    /// Commits the tensors of a file as a new checkpoint. It never replaces one, and a failure commits nothing.
    ///
    /// Under the key `model`, the file's `h.0.weight` becomes the tensor `model/h.0.weight`. The array of a `.npy`
    /// file is named by the key, or else by the file.
    pub fn import_tensors(&self, path: impl AsRef<Path>, import: &TensorImport<'_>) -> Result<ImportedTensors> {
        let (path, step) = (path.as_ref(), import.step);
        let format = resolve(import.format, path)?;
        let mut key: Vec<&str> = import.key.iter().flat_map(|key| key.split('/')).collect();
        if key.contains(&"") {
            return Err(Error::Invalid("a key is a name such as model, or names joined by /".into()));
        }
        if let Some(newest) = self.steps()?.pop().filter(|&newest| newest >= step) {
            return Err(Error::Invalid(format!(
                "{} has a checkpoint at step {newest}, and an import never replaces one; give a later step, or a new run",
                self.path().display()
            )));
        }
        let found = match format {
            Format::Safetensors => shards::read(path)?,
            Format::Npz => numpy_read::npz(path, self.path())?,
            Format::Npy => {
                let stem = path.file_stem().unwrap_or_default().to_string_lossy();
                vec![numpy_read::npy(path, key.pop().unwrap_or(&stem), self.path())?]
            }
            other => return Err(other.unfit_for(Content::Tensors)),
        };
        check_names(&found, path)?;

        let (tensors, bytes) = (found.len(), found.iter().map(|tensor| tensor.source.size()).sum());
        let done = AtomicU64::new(0);
        let advance = |more| import.progress.tell(done.fetch_add(more, Ordering::Relaxed) + more, bytes);
        let (mut state, mut entries) = (State::new(), Vec::new());
        for Found { name, dtype, shape, torch, source } in found {
            let stored = [&key[..], &[&name]].concat().join("/");
            let reference = Value::Tensor(stored.clone());
            entries
                .push((name.into(), if torch { Value::Tagged("torch".into(), reference.into()) } else { reference }));
            state = state.put_source(stored, dtype, &shape, Counted { source, advance: &advance });
        }
        state.values = key.iter().rev().fold(entries, |inner, &part| vec![(part.into(), Value::Map(inner))]);
        self.commit(step, state).map(|()| ImportedTensors { step, tensors, bytes })
    }
}

fn check_names(found: &[Found], path: &Path) -> Result<()> {
    let mut seen = HashSet::new();
    match found.iter().find(|tensor| !seen.insert(&tensor.name)) {
        Some(twice) => Err(fault(path, None, format!("it has two tensors named {:?}", twice.name))),
        None if found.is_empty() => Err(fault(path, None, "it has no tensors")),
        None => Ok(()),
    }
}

struct Counted<'a> {
    source: Box<dyn Source>,
    advance: &'a (dyn Fn(u64) + Sync),
}

impl Source for Counted<'_> {
    fn size(&self) -> u64 {
        self.source.size()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.source.read(offset, out).map(|()| (self.advance)(out.len() as u64))
    }
}
