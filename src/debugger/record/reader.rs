//! Reads what was recorded along a timeline.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::catalog::{Position, Spans, StreamKind};
use crate::checkpoint::tensor_record;
use crate::debugger::watch::watchpoint::Watchpoints;
use crate::debugger::{Body, Device, Event, Graph, Hit, Stream, TensorId, TensorRecord, Watchpoint};
use crate::history::History;
use crate::{Error, Result, Tensor, Value};

/// The recorded tensors, graphs and hits of a timeline.
#[derive(Clone)]
pub struct Recordings {
    pub(crate) history: Arc<History>,
    pub(crate) attempt: Option<u32>,
}

/// The place of the last dismissal, by rank and watchpoint.
struct Dismissals(HashMap<(u32, Option<u64>), Position>);

impl Dismissals {
    fn cover(&self, hit: &Hit, position: Position) -> bool {
        [None, Some(hit.watchpoint)].iter().any(|id| self.0.get(&(hit.rank, *id)).is_some_and(|last| position < *last))
    }
}

impl Recordings {
    pub(crate) fn new(history: Arc<History>, attempt: Option<u32>) -> Self {
        Recordings { history, attempt }
    }

    /// The steps at which tensors were recorded, ascending.
    pub fn steps(&self) -> Result<Vec<u64>> {
        let steps = self.tensors(0..=u64::MAX)?.map(|record| Ok(record?.step));
        Ok(steps.collect::<Result<BTreeSet<u64>>>()?.into_iter().collect())
    }

    /// The tensors of some steps: by step, then rank, then in call order. It holds one block for each rank.
    pub fn tensors(&self, steps: RangeInclusive<u64>) -> Result<impl Iterator<Item = Result<TensorRecord>> + use<>> {
        let mut ranks: Vec<_> = self.scans(StreamKind::Tensor, steps)?.into_iter().map(Iterator::peekable).collect();
        let events = std::iter::from_fn(move || {
            let next_steps = ranks
                .iter_mut()
                .enumerate()
                .filter_map(|(index, rank)| Some((rank.peek()?.as_ref().map_or(0, |event| event.step), index)));
            let (_, index) = next_steps.min()?;
            ranks[index].next()
        });
        Ok(events.flat_map(|event| {
            let (records, error) = match event.map(|event| event.body) {
                Ok(Body::Tensors(records)) => (records, None),
                other => (Vec::new(), other.err()),
            };
            records.into_iter().map(Ok).chain(error.map(Err))
        }))
    }

    /// The tensors of one step. An error lists the steps that have any.
    pub fn at(&self, step: u64) -> Result<Vec<TensorRecord>> {
        let records = self.tensors(step..=step)?.collect::<Result<Vec<_>>>()?;
        if records.is_empty() { Err(Error::unknown("recorded step", step, self.steps()?)) } else { Ok(records) }
    }

    /// A tensor's last record at or before `step`.
    pub fn latest<'a>(&self, tensor: impl Into<TensorId<'a>>, step: u64) -> Result<Option<TensorRecord>> {
        let TensorId { name, slot, rank } = tensor.into();
        Ok(self.latest_of([(rank, slot, name.to_owned())].into(), step.min(self.last_step()?))?.pop())
    }

    /// The last record at or before `end` of each tensor that has one.
    pub(crate) fn latest_of(&self, mut wanted: HashSet<(u32, u32, String)>, mut end: u64) -> Result<Vec<TensorRecord>> {
        let (mut found, mut width) = (HashMap::new(), 1u64);
        // They are nearly always close by, so the search widens backwards.
        while !wanted.is_empty() {
            let start = end.saturating_sub(width - 1);
            for record in self.tensors(start..=end)? {
                let record = record?;
                if let Some(identity) = wanted.get(&record.identity()) {
                    found.insert(identity.clone(), record);
                }
            }
            wanted.retain(|identity| !found.contains_key(identity));
            let Some(before) = start.checked_sub(1) else { break };
            (end, width) = (before, width.saturating_mul(8));
        }
        Ok(found.into_values().collect())
    }

    /// The step of a rank's last record on the timeline. Only the end of its stream is read.
    pub(crate) fn reached(&self, rank: u32) -> Result<Option<u64>> {
        let (stream, spans) = (self.stream(StreamKind::Tensor).rank(rank), self.spans()?);
        let (tail, mut width) = (stream.tail()?, 1u64);
        loop {
            let from =
                tail.sequence.checked_sub(width).map_or(Position::default(), |sequence| Position { sequence, ..tail });
            let last = stream
                .scan(spans.clone(), from, 0..=u64::MAX)?
                .try_fold(None, |_, event| event.map(|event| Some(event.step)))?;
            if last.is_some() || from == Position::default() {
                return Ok(last);
            }
            width = width.saturating_mul(8);
        }
    }

    /// A record's values, if they were kept.
    pub fn values(&self, record: &TensorRecord) -> Result<Option<Tensor>> {
        if let Some(blob) = &record.values
            && !self.history.store.blobs.holds(blob)?
        {
            return Ok(None);
        }
        let tensor = record.values.clone().map(|blob| {
            let label = format!("recorded tensor {} of step {}", record.name, record.step);
            let chunks = blob.rows();
            Tensor::from_record(&self.history.store, &tensor_record(record.dtype, &record.shape, blob), chunks, label)
        });
        tensor.transpose()
    }

    /// What the trainer noted of a step's data: one value for each of its batches.
    pub fn batches(&self, step: u64, rank: u32) -> Result<Vec<Value>> {
        let (described, mut places) = (self.described_batches(step, rank)?, Vec::new());
        let own = |slot, field| {
            self.history
                .own_values(self.attempt, rank, &format!("batch/{slot}/{field}"), step..=step)
                .map(|mut values| values.pop())
        };
        while let Some((epoch, position)) = own(places.len(), "epoch")?.zip(own(places.len(), "position")?) {
            places.push(Value::map([("epoch", epoch as i64), ("position", position as i64)]));
        }
        Ok(if described.len() >= places.len() { described } else { places })
    }

    fn described_batches(&self, step: u64, rank: u32) -> Result<Vec<Value>> {
        let events =
            self.stream(StreamKind::Tensor).rank(rank).scan(self.spans()?, Position::default(), step..=step)?;
        events
            .filter_map(|event| {
                event.map(|event| if let Body::Batch(batch) = event.body { Some(batch) } else { None }).transpose()
            })
            .collect()
    }

    /// The hits that the live trainer recorded within `steps`, by step, rank and execution order, less the dismissed.
    pub fn hits(&self, steps: RangeInclusive<u64>) -> Result<Vec<Hit>> {
        let (mut by_step, dismissed) = (BTreeMap::<_, Vec<Hit>>::new(), self.dismissals()?);
        for event in self.scans(StreamKind::WatchpointHit, steps)?.into_iter().flatten() {
            let event = event?;
            let hits = by_step.entry((event.step, event.rank)).or_default();
            match event.body {
                Body::Hit(hit) if !dismissed.cover(&hit, event.position) => hits.push(hit),
                Body::Recheck => hits.clear(),
                _ => {}
            }
        }
        // A step can be recorded twice, as step 0 is by a trainer that starts again.
        let mut seen = HashSet::new();
        let is_new = |hit: &Hit| seen.insert((hit.step, hit.rank, hit.name.clone(), hit.slot, hit.watchpoint));
        Ok(by_step.into_values().flatten().filter(is_new).collect())
    }

    /// The step of the first live hit that is evidence of a fault.
    pub(crate) fn first_hit_step(&self) -> Result<Option<u64>> {
        let (mut first, dismissed) = (None::<u64>, self.dismissals()?);
        for event in self.scans(StreamKind::WatchpointHit, 0..=u64::MAX)?.into_iter().flatten() {
            let Event { step, position, body: Body::Hit(hit), .. } = event? else { continue };
            // A recheck may have withdrawn it.
            if hit.is_evidence()
                && !dismissed.cover(&hit, position)
                && first.is_none_or(|first| step < first)
                && self.hits(step..=step)?.iter().any(Hit::is_evidence)
            {
                first = Some(step);
            }
        }
        Ok(first)
    }

    fn dismissals(&self) -> Result<Dismissals> {
        let mut last = HashMap::new();
        for event in self.scans(StreamKind::WatchpointHit, 0..=0)?.into_iter().flatten() {
            if let Event { rank, position, body: Body::Dismissal { watchpoint }, .. } = event? {
                last.insert((rank, watchpoint), position);
            }
        }
        Ok(Dismissals(last))
    }

    /// Each rank's graphs; of several with one name, the last.
    pub fn graphs(&self) -> Result<Vec<(u32, Graph)>> {
        let mut graphs = BTreeMap::new();
        for event in self.scans(StreamKind::Graph, 0..=u64::MAX)?.into_iter().flatten() {
            if let Event { rank, body: Body::Graph(graph), .. } = event? {
                graphs.insert((rank, graph.name.clone()), (rank, graph));
            }
        }
        Ok(graphs.into_values().collect())
    }

    /// Each rank's device, with the steps that it has recorded so far.
    pub fn devices(&self) -> Result<BTreeMap<u32, Device>> {
        let mut devices = BTreeMap::new();
        for event in self.scans(StreamKind::Device, 0..=u64::MAX)?.into_iter().flatten() {
            if let Event { rank, body: Body::Device(device), .. } = event? {
                devices.insert(rank, device);
            }
        }
        for (&rank, device) in &mut devices {
            device.step_count = device.step_count.max(self.reached(rank)?.unwrap_or(0));
        }
        Ok(devices)
    }

    /// The run's watchpoints, by id.
    pub fn watchpoints(&self) -> Result<BTreeMap<u64, Watchpoint>> {
        Ok(Watchpoints::read(&self.stream(StreamKind::Watchpoint))?.set)
    }

    /// Fails unless a watchpoint has ever had this id.
    pub(crate) fn check_known(&self, id: u64) -> Result<()> {
        let ids = 1..=Watchpoints::read(&self.stream(StreamKind::Watchpoint))?.last_id;
        if ids.contains(&id) { Ok(()) } else { Err(Error::unknown("watchpoint", id, ids)) }
    }

    pub(crate) fn stream(&self, kind: StreamKind) -> Stream {
        Stream::new(self.history.clone(), kind)
    }

    pub(crate) fn spans(&self) -> Result<Spans> {
        self.history.store.db.read(|view| Spans::read(view, self.attempt))
    }

    /// No tensor of any attempt has a later step than this.
    fn last_step(&self) -> Result<u64> {
        self.history.read(None, |view, _| {
            view.event_blocks(StreamKind::Tensor).try_fold(0, |last, row| Ok(row?.1.max_step.to_native().max(last)))
        })
    }

    fn scans(
        &self,
        kind: StreamKind,
        steps: RangeInclusive<u64>,
    ) -> Result<Vec<impl Iterator<Item = Result<Event>> + use<>>> {
        let (stream, spans) = (self.stream(kind), self.spans()?);
        stream
            .ranks()?
            .into_iter()
            .map(|rank| stream.rank(rank).scan(spans.clone(), Position::default(), steps.clone()))
            .collect()
    }
}
