//! Opens a run, commits and resumes checkpoints, and logs scalars.

use std::path::PathBuf;
use std::sync::Arc;

use lastgood::session::Place;
use lastgood::tensor::Source;
use lastgood::{DType, Goal, Options, PendingCommit, Retention, Sharing, State, Which};
use parking_lot::Mutex;
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyByteArray, PyDict};

use crate::arguments::timeline;
use crate::bookkeeping::Books;
use crate::call::{blocking, invalid, logging, stop_on};
use crate::checkpoint::Checkpoint;
use crate::counters::Counters;
use crate::dataset_import::Datasets;
use crate::debugger::Debugger;
use crate::media::Media;
use crate::memory::{Fetched, Kept, Region, array, dtype};
use crate::ranks::Ranks;
use crate::session::Sessions;
use crate::value::{Pairs, from_node, to_node};

const DOWNLOADING: &str = "downloading from the mirror";
const UPLOADING: &str = "uploading to the mirror";

#[pyclass(frozen, module = "lastgood._native")]
pub struct Run(pub Arc<lastgood::Run>);

#[derive(FromPyObject)]
enum Data {
    InPlace(Region),
    /// Bytes that never change, with their owner.
    Kept(Region, Py<PyAny>),
    Fetched(Py<PyAny>, u64),
}

/// A tensor to commit: its name, dtype, shape and data, and for a shard the full tensor's shape and its offsets in it.
type Entry = (String, String, Vec<usize>, Data, Option<(Vec<usize>, Vec<usize>)>);

/// The retention options: `keep_last`, `keep_every`, and `keep_best` as a scalar's name and whether higher is better.
type Keep = (Option<u64>, Option<u64>, Option<(String, bool)>);

impl Run {
    /// As [`blocking`], with the progress of what goes to or comes from the mirror meanwhile.
    fn transferring<T: Send>(
        &self,
        py: Python<'_>,
        label: &'static str,
        work: impl FnOnce() -> lastgood::Result<T> + Send,
    ) -> PyResult<T> {
        let is_shown = || self.0.rank() == 0 && matches!(self.0.mirror(), Ok(Some(_)));
        blocking(py, || if is_shown() { lastgood_cli::with_transfer_progress(&self.0, label, work) } else { work() })
    }
}

#[pymethods]
impl Run {
    #[new]
    #[pyo3(signature = (path, *, readonly, config, keep, compress, mirror=None, ranks=None, environment=None))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        readonly: bool,
        config: Option<Bound<'_, PyAny>>,
        keep: Keep,
        compress: bool,
        mirror: Option<(Option<PathBuf>, Option<u64>)>,
        ranks: Option<Ranks>,
        environment: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let (last, every, best) = keep;
        let mut retention = last.into_iter().fold(Retention::new(), Retention::keep_last);
        retention = every.into_iter().fold(retention, Retention::keep_every);
        if let Some((name, highest)) = best {
            retention = retention.keep_best(name, if highest { Goal::Max } else { Goal::Min });
        }
        let mut options = Options::new().retention(retention).compress(compress);
        let (url, keep_local) = mirror.unwrap_or_default();
        options = keep_local.into_iter().fold(url.into_iter().fold(options, Options::mirror), Options::keep_local);
        if let Some(config) = config {
            options = options.config(from_node(&config)?);
        }
        if let Some(environment) = environment {
            options = options.environment(from_node(&environment)?);
        }
        if let Some(ranks) = ranks {
            options = ranks.added_to(options);
        }
        let run = blocking(py, || if readonly { lastgood::Run::open_readonly(path) } else { options.open(path) })?;
        Ok(Run(Arc::new(run)))
    }

    #[getter]
    fn path(&self) -> PathBuf {
        self.0.path().to_owned()
    }

    /// Calls `work` on rank 0, and raises its failure on every rank.
    fn on_rank_zero(&self, py: Python<'_>, work: Py<PyAny>) -> PyResult<()> {
        let work = || Python::attach(|py| work.call0(py).map_err(|exception| stop_on(py, exception)));
        blocking(py, || self.0.on_rank_zero(work)).map(drop)
    }

    #[allow(clippy::too_many_arguments)]
    fn commit(
        &self,
        py: Python<'_>,
        step: u64,
        tensors: Vec<Entry>,
        replicated: Vec<String>,
        values: Pairs<'_>,
        device_memory: u64,
        background: bool,
    ) -> PyResult<Option<Pending>> {
        let raised = Mutex::new(None);
        let values =
            values.iter().map(|(key, value)| Ok((from_node(key)?, from_node(value)?))).collect::<PyResult<Vec<_>>>()?;
        let dtypes = tensors.iter().map(|(_, name, ..)| dtype(name)).collect::<PyResult<Vec<_>>>()?;
        let outcome = blocking(py, || {
            let mut state =
                replicated.into_iter().fold(State::new(), State::replicated).device_memory_bytes(device_memory);
            for ((name, _, shape, data, place), dtype) in tensors.into_iter().zip(dtypes) {
                let tensor = (name, dtype, &shape[..], place.map(|(whole, at)| Place::within(&whole).at(&at)));
                state = match data {
                    // SAFETY: the region came with this call, and a commit is done with the state when it returns.
                    Data::InPlace(region) => put(state, tensor, unsafe { region.bytes() }),
                    Data::Kept(region, owner) => {
                        put(state, tensor, Arc::new(Kept(region, owner)) as Arc<dyn Source + Send>)
                    }
                    Data::Fetched(fetch, size) => put(state, tensor, Fetched { fetch, size, raised: &raised }),
                };
            }
            let state = values.into_iter().fold(state, |state, (key, value)| state.set(key, value));
            match background {
                true => self.0.commit_async(step, state).map(|pending| Some(Pending(pending))),
                false => self.0.commit(step, state).map(|()| None),
            }
        });
        raised.into_inner().map_or(outcome, Err)
    }

    fn resume(&self, py: Python<'_>, step: Option<Bound<'_, PyAny>>, restore: Py<PyAny>) -> PyResult<Option<u64>> {
        let which = which(step)?;
        let restore = |checkpoint: &lastgood::Checkpoint| {
            Python::attach(|py| {
                let restored = restore.call1(py, (Checkpoint(checkpoint.clone(), self.0.rank()),));
                restored.map(drop).map_err(|exception| stop_on(py, exception))
            })
        };
        Ok(self
            .transferring(py, DOWNLOADING, || self.0.resume_with(which, restore))?
            .map(|checkpoint| checkpoint.step()))
    }

    #[pyo3(signature = (step, attempt, rank=0))]
    fn load(
        &self,
        py: Python<'_>,
        step: Option<Bound<'_, PyAny>>,
        attempt: Option<u32>,
        rank: u32,
    ) -> PyResult<Checkpoint> {
        let which = which(step)?;
        blocking(py, || timeline(&self.0, attempt)?.rank(rank).load(which)).map(|found| Checkpoint(found, rank))
    }

    fn fork(
        &self,
        py: Python<'_>,
        path: PathBuf,
        step: Option<Bound<'_, PyAny>>,
        copy: bool,
        attempt: Option<u32>,
    ) -> PyResult<u64> {
        let (which, sharing) = (which(step)?, if copy { Sharing::Copy } else { Sharing::Link });
        blocking(py, || timeline(&self.0, attempt)?.fork(path, which, sharing))
    }

    fn steps(&self, py: Python<'_>, attempt: Option<u32>) -> PyResult<Vec<u64>> {
        let checkpoints = blocking(py, || timeline(&self.0, attempt)?.checkpoints())?;
        Ok(checkpoints.iter().map(|checkpoint| checkpoint.step).collect())
    }

    /// Returns the warnings, and whether the debugger wants the trainer to pause.
    fn log(&self, py: Python<'_>, step: i64, values: &Bound<'_, PyDict>, gauge: bool) -> PyResult<(Vec<String>, bool)> {
        let step = u64::try_from(step).map_err(|_| PyOverflowError::new_err("a step is negative"))?;
        let values = values.iter().map(|(name, value)| Ok((name.extract::<PyBackedStr>()?, value.extract::<f64>()?)));
        let values = values.collect::<PyResult<Vec<_>>>()?;
        logging(py, &self.0, || if gauge { self.0.log_gauges(step, values) } else { self.0.log(step, values) })?;
        Ok((self.take_warnings(), self.0.pause_due()))
    }

    fn scalars<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        attempt: Option<u32>,
        rank: u32,
    ) -> PyResult<(Bound<'py, PyByteArray>, Bound<'py, PyByteArray>)> {
        let series = blocking(py, || timeline(&self.0, attempt)?.rank(rank).scalars(name))?;
        Ok((array(py, &series.steps), array(py, &series.values)))
    }

    fn scalar_names(&self, py: Python<'_>, attempt: Option<u32>, rank: u32) -> PyResult<Vec<String>> {
        blocking(py, || timeline(&self.0, attempt)?.rank(rank).scalar_names())
    }

    fn attempts<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let attempts = blocking(py, || self.0.attempts())?.into_iter().map(|attempt| {
            let difference =
                attempt.difference.map(|found| (found.step, found.name, found.before, found.now, found.rank));
            let fields = (
                attempt.id,
                attempt.resumed_from,
                to_node(py, &attempt.config)?,
                attempt.repeated,
                difference,
                attempt.forked_from,
                to_node(py, &attempt.environment)?,
            );
            Ok(fields.into_pyobject(py)?.into_any())
        });
        attempts.collect()
    }

    fn sessions(&self) -> Sessions {
        Sessions(self.0.sessions().clone())
    }

    fn datasets(&self) -> Datasets {
        Datasets(self.0.clone())
    }

    fn books(&self) -> Books {
        Books(self.0.clone())
    }

    fn media(&self) -> Media {
        Media(self.0.clone())
    }

    fn debugger(&self) -> Debugger {
        Debugger(self.0.clone())
    }

    fn counters(&self, py: Python<'_>) -> PyResult<Counters> {
        blocking(py, || self.0.counters()).map(Counters)
    }

    fn take_warnings(&self) -> Vec<String> {
        self.0.take_warnings().iter().map(ToString::to_string).collect()
    }

    fn flush(&self, py: Python<'_>, mirror: bool) -> PyResult<()> {
        if mirror {
            self.transferring(py, UPLOADING, || self.0.flush_mirror())
        } else {
            blocking(py, || self.0.flush())
        }
    }

    fn mirrored_step(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        blocking(py, || self.0.mirrored_step())
    }

    fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    fn close(&self, py: Python<'_>, finished: bool) -> PyResult<()> {
        self.transferring(py, UPLOADING, || if finished { self.0.close() } else { self.0.abort() })
    }
}

fn put<'a>(
    state: State<'a>,
    (name, dtype, shape, place): (String, DType, &[usize], Option<Place>),
    source: impl Source + 'a,
) -> State<'a> {
    match place {
        Some(place) => state.put_shard_source(name, dtype, shape, source, place),
        None => state.put_source(name, dtype, shape, source),
    }
}

fn which(step: Option<Bound<'_, PyAny>>) -> PyResult<Which> {
    let Some(step) = step else { return Ok(Which::Newest) };
    match step.extract::<String>().as_deref() {
        Ok("good") => Ok(Which::Good),
        Ok("best") => Ok(Which::Best),
        _ => step
            .extract()
            .map(Which::Step)
            .map_err(|_| invalid(format!("{step:?} is not a step; give a number, 'good' or 'best'"))),
    }
}

#[pyclass(frozen, module = "lastgood._native")]
pub struct Pending(PendingCommit);

#[pymethods]
impl Pending {
    fn done(&self) -> bool {
        self.0.done()
    }

    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        blocking(py, || self.0.wait())
    }
}
