//! Records tensors, sets watchpoints, and replays a run's history.

use std::sync::Arc;

use lastgood::debugger::{
    Condition, Device, Graph, GraphNode, Hit, OnHit, Recording, TensorId, TensorRecord, Watchpoint,
};
use lastgood::tensor::Stats;
use lastgood::{Error, Result, Run, TensorView};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::arguments::timeline;
use crate::call::{blocking, invalid, raise};
use crate::checkpoint::Tensor;
use crate::memory::{Fetched, Region, dtype};
use crate::value::{from_node, to_node};

#[pyclass(frozen, module = "lastgood._native")]
pub struct Debugger(pub Arc<Run>);

type StatsRow = (u64, u64, u64, u64, u64, u64, u64, f64, f64, f64, f64);
type HitRow = (u64, String, u32, u32, u64, Option<f64>, u32);
type RecordRow = (u64, String, String, Vec<usize>, StatsRow, u128, Option<Tensor>);
type ReplayRow = (Vec<(HitRow, u64, u64, bool)>, Option<u64>, Option<u64>, Vec<String>);

#[derive(FromPyObject)]
enum Data {
    InPlace(Region),
    Summarised(Py<PyAny>, u64, StatsRow, u128),
}

enum Place<'a> {
    Host(Region),
    Device(Fetched<'a>, StatsRow, u128),
}

/// A tensor to record: its name, output slot, operator, dtype, shape and data.
type Entry = (String, u32, String, String, Vec<usize>, Data);

#[pymethods]
impl Debugger {
    fn record(&self, py: Python<'_>, step: u64, entries: Vec<Entry>, values: bool) -> PyResult<()> {
        let raised = Mutex::new(None);
        let dtypes = entries.iter().map(|entry| dtype(&entry.3)).collect::<PyResult<Vec<_>>>()?;
        let sources: Vec<_> = entries
            .iter()
            .map(|(.., data)| match data {
                Data::InPlace(region) => Place::Host(*region),
                Data::Summarised(fetch, size, stats, hash) => {
                    Place::Device(Fetched { fetch: fetch.clone_ref(py), size: *size, raised: &raised }, *stats, *hash)
                }
            })
            .collect();
        let outcome = blocking(py, || {
            let mut recordings = Vec::new();
            for (((name, slot, op, _, shape, _), source), dtype) in entries.iter().zip(&sources).zip(dtypes) {
                let recording = match source {
                    Place::Host(region) => {
                        // SAFETY: the region came with this call, and `record` keeps no reference to it.
                        Recording::new(name, TensorView::from_bytes(dtype, shape, unsafe { region.bytes() })?)
                    }
                    Place::Device(source, stats, hash) => {
                        Recording::summarised(name, dtype, shape, from_row(*stats), *hash, source)?
                    }
                };
                recordings.push(recording.slot(*slot).op(op).values(values));
            }
            self.0.record(step, recordings)
        });
        drop(sources);
        raised.into_inner().map_or(outcome, Err)
    }

    fn end_step(&self, py: Python<'_>) -> PyResult<()> {
        blocking(py, || self.0.end_step())
    }

    fn record_batch(&self, py: Python<'_>, step: u64, batch: Bound<'_, PyAny>) -> PyResult<()> {
        let batch = from_node(&batch)?;
        blocking(py, || self.0.record_batch(step, batch))
    }

    fn record_graph(
        &self,
        py: Python<'_>,
        name: String,
        nodes: Vec<(String, String, Vec<String>)>,
        place: (String, String, u32),
    ) -> PyResult<()> {
        let (mut graph, mut device) = (Graph::default(), Device::default());
        for fields in nodes {
            let mut node = GraphNode::default();
            (node.name, node.op, node.inputs) = fields;
            graph.nodes.push(node);
        }
        (device.server, device.backend, device.device_id) = place;
        (device.graphs, graph.name) = (vec![name.clone()], name);
        blocking(py, || self.0.record_graph(0, graph, device))
    }

    fn watch(
        &self,
        py: Python<'_>,
        condition: &str,
        parameters: Vec<(String, f64)>,
        nodes: Vec<String>,
        on_hit: &str,
    ) -> PyResult<Vec<u64>> {
        let on_hit = match on_hit {
            "warn" => OnHit::Warn,
            "stop" => OnHit::Stop,
            "pause" => OnHit::Pause,
            _ => return Err(invalid(format!("on_hit must be 'warn', 'stop' or 'pause', not {on_hit:?}"))),
        };
        let parameters: Vec<_> = parameters.iter().map(|(name, value)| (name.as_str(), *value)).collect();
        let watchpoints = match parameters.is_empty() {
            true if condition == "recommended" => Ok(Watchpoint::recommended()),
            true => parse(condition),
            false => Condition::new(condition, &parameters).map(|condition| vec![Watchpoint::new(condition)]),
        };
        let watchpoints = watchpoints.map_err(raise)?.into_iter().map(|mut watchpoint| {
            watchpoint.nodes.extend_from_slice(&nodes);
            watchpoint.on_hit = on_hit;
            watchpoint
        });
        blocking(py, || watchpoints.map(|watchpoint| self.0.watch(watchpoint)).collect())
    }

    fn unwatch(&self, py: Python<'_>, id: Option<u64>) -> PyResult<()> {
        blocking(py, || id.map_or_else(|| self.0.unwatch_all(), |id| self.0.unwatch(id)))
    }

    fn dismiss(&self, py: Python<'_>, id: Option<u64>) -> PyResult<()> {
        blocking(py, || self.0.dismiss(id))
    }

    fn watchpoints(&self, py: Python<'_>) -> PyResult<Vec<(u64, String)>> {
        let watchpoints = blocking(py, || self.0.timeline().recordings().watchpoints())?;
        Ok(watchpoints.into_iter().map(|(id, watchpoint)| (id, watchpoint.to_string())).collect())
    }

    fn hits(&self, py: Python<'_>, attempt: Option<u32>) -> PyResult<Vec<HitRow>> {
        let hits = blocking(py, || timeline(&self.0, attempt)?.recordings().hits(0..=u64::MAX))?;
        Ok(hits.into_iter().map(hit_row).collect())
    }

    fn replay(&self, py: Python<'_>, conditions: Vec<String>, attempt: Option<u32>) -> PyResult<ReplayRow> {
        let replay = blocking(py, || {
            let watchpoints = conditions.iter().map(|text| parse(text)).collect::<Result<Vec<_>>>()?;
            timeline(&self.0, attempt)?.replay(&watchpoints.concat())
        })?;
        let unmatched =
            replay.unmatched_watchpoints.iter().filter_map(|id| replay.watchpoints.get(id)).map(ToString::to_string);
        let hits = replay.hits.into_iter().map(|hit| (hit_row(hit.first), hit.last_step, hit.step_count, hit.lasting));
        Ok((hits.collect(), replay.first_bad_step, replay.last_good, unmatched.collect()))
    }

    fn last_good(&self, py: Python<'_>, attempt: Option<u32>) -> PyResult<Option<u64>> {
        blocking(py, || timeline(&self.0, attempt)?.last_good())
    }

    fn recorded(
        &self,
        py: Python<'_>,
        name: &str,
        slot: u32,
        rank: u32,
        step: Option<u64>,
        attempt: Option<u32>,
    ) -> PyResult<RecordRow> {
        blocking(py, || {
            let recordings = timeline(&self.0, attempt)?.recordings();
            let latest = recordings.latest(TensorId::new(name).slot(slot).rank(rank), step.unwrap_or(u64::MAX))?;
            let Some(record) = latest.filter(|record| step.is_none_or(|step| step == record.step)) else {
                let known: Vec<String> = match step.or(recordings.steps()?.pop()) {
                    Some(step) => recordings.at(step)?.iter().map(|record| label(&record.name, record.slot)).collect(),
                    None => Vec::new(),
                };
                return Err(Error::unknown("recorded tensor", label(name, slot), known));
            };
            let values = recordings.values(&record)?.map(Tensor);
            let TensorRecord { step, op, dtype, shape, stats, hash, .. } = record;
            Ok((step, op, dtype.name().to_owned(), shape, to_row(stats), hash, values))
        })
    }

    fn batches<'py>(
        &self,
        py: Python<'py>,
        step: u64,
        rank: u32,
        attempt: Option<u32>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let batches = blocking(py, || timeline(&self.0, attempt)?.recordings().batches(step, rank))?;
        batches.iter().map(|batch| to_node(py, batch)).collect()
    }

    fn stop_requested(&self, py: Python<'_>) -> bool {
        py.detach(|| self.0.stop_requested())
    }

    fn request_stop(&self) {
        self.0.request_stop();
    }
}

fn parse(text: &str) -> Result<Vec<Watchpoint>> {
    if text == "recommended" { Ok(Watchpoint::recommended_for_replay()) } else { Ok(vec![text.parse()?]) }
}

fn label(name: &str, slot: u32) -> String {
    if slot == 0 { name.to_owned() } else { format!("{name} (slot {slot})") }
}

fn hit_row(hit: Hit) -> HitRow {
    (hit.step, hit.name, hit.slot, hit.rank, hit.watchpoint, hit.value, hit.error_code.bits())
}

fn to_row(s: Stats) -> StatsRow {
    (s.count, s.nan, s.pos_inf, s.neg_inf, s.zero, s.negative, s.positive, s.min, s.max, s.mean, s.abs_mean)
}

fn from_row(row: StatsRow) -> Stats {
    let mut s = Stats::default();
    (s.count, s.nan, s.pos_inf, s.neg_inf, s.zero, s.negative, s.positive, s.min, s.max, s.mean, s.abs_mean) = row;
    s
}
