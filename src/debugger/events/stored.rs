//! Events to and from their records.

use crate::debugger::watch::judge::Measure;
use crate::debugger::{
    Body, Command, Device, ErrorCode, Graph, GraphNode, Hit, Metadata, OnHit, Phase, TensorRecord, Watchpoint,
};
use crate::format::codec::stored_twin;
use crate::format::records as stored;
use crate::tensor::Stats;
use crate::{Result, Value};

stored_twin!(Phase: Pending, ReceiveGraph, Waiting, Sending, Running, Mismatch);
stored_twin!(OnHit: Warn, Stop, Pause);
stored_twin!(Measure: UpdateRatio, Changed { rtol, atol }, PercentWithin { start, end });

impl Body {
    pub(crate) fn into_record(self) -> Result<stored::Body> {
        Ok(match self {
            Body::Value(value) => stored::Body::Value(value.to_nodes()?),
            Body::Command(command) => stored::Body::Command(command.into_record()),
            Body::Reply { to, outcome } => stored::Body::Reply { to, outcome },
            Body::Metadata(Metadata { phase, step: _, node, backend, recheck, pid, protocol }) => {
                stored::Body::Metadata { phase: phase.into(), node, backend, recheck, pid, protocol }
            }
            Body::Graph(Graph { name, nodes }) => stored::Body::Graph {
                name,
                nodes: nodes.into_iter().map(|node| (node.name, node.op, node.inputs)).collect(),
            },
            Body::Tensors(tensors) => stored::Body::Tensors(tensors.into_iter().map(tensor_record).collect()),
            Body::Batch(value) => stored::Body::Batch(value.to_nodes()?),
            Body::Watchpoint { id, watchpoint } => {
                stored::Body::Watchpoint { id, watchpoint: watchpoint.map(watchpoint_record) }
            }
            Body::Hit(Hit { name, slot, watchpoint, value, error_code, .. }) => {
                stored::Body::Hit { name, slot, watchpoint, value, error: error_code.0 }
            }
            Body::Recheck => stored::Body::Recheck,
            Body::Dismissal { watchpoint } => stored::Body::Dismissal(watchpoint),
            Body::Device(Device { server, device_id, backend, graphs, step_count: steps, unordered }) => {
                stored::Body::Device { server, device_id, backend, graphs, steps, unordered }
            }
        })
    }

    /// `None` if the record makes no sense.
    pub(crate) fn from_record(record: stored::Body, step: u64, rank: u32) -> Option<Self> {
        Some(match record {
            stored::Body::Value(nodes) => Body::Value(Value::from_nodes(nodes)?),
            stored::Body::Command(command) => Body::Command(Command::from_record(command)?),
            stored::Body::Reply { to, outcome } => Body::Reply { to, outcome },
            stored::Body::Metadata { phase, node, backend, recheck, pid, protocol } => {
                Body::Metadata(Metadata { phase: phase.into(), step, node, backend, recheck, pid, protocol })
            }
            stored::Body::Graph { name, nodes } => Body::Graph(Graph {
                name,
                nodes: nodes.into_iter().map(|(name, op, inputs)| GraphNode { name, op, inputs }).collect(),
            }),
            stored::Body::Tensors(tensors) => {
                Body::Tensors(tensors.into_iter().map(|record| tensor(record, step, rank)).collect::<Option<_>>()?)
            }
            stored::Body::Batch(nodes) => Body::Batch(Value::from_nodes(nodes)?),
            stored::Body::Watchpoint { id, watchpoint: None } => Body::Watchpoint { id, watchpoint: None },
            stored::Body::Watchpoint { id, watchpoint: Some(record) } => {
                Body::Watchpoint { id, watchpoint: Some(watchpoint(record)?) }
            }
            stored::Body::Hit { name, slot, watchpoint, value, error } => {
                Body::Hit(Hit { step, rank, name, slot, watchpoint, value, error_code: ErrorCode(error) })
            }
            stored::Body::Recheck => Body::Recheck,
            stored::Body::Dismissal(watchpoint) => Body::Dismissal { watchpoint },
            stored::Body::Device { server, device_id, backend, graphs, steps, unordered } => {
                Body::Device(Device { server, device_id, backend, graphs, step_count: steps, unordered })
            }
        })
    }
}

impl Command {
    pub(crate) fn into_record(self) -> stored::Command {
        match self {
            Command::Run(steps) => stored::Command::Run(steps),
            Command::RunTo(node) => stored::Command::RunTo(node),
            Command::Pause => stored::Command::Pause,
            Command::Terminate => stored::Command::Terminate,
            Command::Detach => stored::Command::Detach,
            Command::Watch(new) => stored::Command::Watch(watchpoint_record(new)),
            Command::Update(id, new) => stored::Command::Update(id, watchpoint_record(new)),
            Command::Unwatch(id) => stored::Command::Unwatch(id),
            Command::Recheck => stored::Command::Recheck,
            Command::Reset(step) => stored::Command::Reset(step),
            Command::Dismiss(id) => stored::Command::Dismiss(id),
        }
    }

    pub(crate) fn from_record(record: stored::Command) -> Option<Self> {
        Some(match record {
            stored::Command::Run(steps) => Command::Run(steps),
            stored::Command::RunTo(node) => Command::RunTo(node),
            stored::Command::Pause => Command::Pause,
            stored::Command::Terminate => Command::Terminate,
            stored::Command::Detach => Command::Detach,
            stored::Command::Watch(new) => Command::Watch(watchpoint(new)?),
            stored::Command::Update(id, new) => Command::Update(id, watchpoint(new)?),
            stored::Command::Unwatch(id) => Command::Unwatch(id),
            stored::Command::Recheck => Command::Recheck,
            stored::Command::Reset(step) => Command::Reset(step),
            stored::Command::Dismiss(id) => Command::Dismiss(id),
        })
    }
}

fn watchpoint_record(Watchpoint { condition, nodes, on_hit }: Watchpoint) -> stored::Watchpoint {
    stored::Watchpoint { condition: condition.to_string(), nodes, on_hit: on_hit.into() }
}

fn watchpoint(stored::Watchpoint { condition, nodes, on_hit }: stored::Watchpoint) -> Option<Watchpoint> {
    Some(Watchpoint { condition: condition.parse().ok()?, nodes, on_hit: on_hit.into() })
}

fn tensor_record(record: TensorRecord) -> stored::Recorded {
    let Stats { nan, pos_inf, neg_inf, zero, negative, positive, min, max, mean, abs_mean, .. } = record.stats;
    let measured = (record.measured.into_iter()).map(|(measure, outcome)| stored::Measured {
        measure: measure.into(),
        outcome: outcome.map_err(|code| code.0),
    });
    stored::Recorded {
        name: record.name,
        slot: record.slot,
        op: record.op,
        dtype: record.dtype.name().into(),
        shape: record.shape.iter().map(|&len| len as u64).collect(),
        counts: [nan, pos_inf, neg_inf, zero, negative, positive],
        moments: [min, max, mean, abs_mean],
        hash: record.hash.to_le_bytes(),
        overflowed: record.overflowed,
        values: record.values,
        measured: measured.collect(),
    }
}

fn tensor(record: stored::Recorded, step: u64, rank: u32) -> Option<TensorRecord> {
    let ([nan, pos_inf, neg_inf, zero, negative, positive], [min, max, mean, abs_mean]) =
        (record.counts, record.moments);
    let count = record.counts.into_iter().try_fold(0, u64::checked_add)?;
    let measured = record.measured.into_iter().map(|it| (it.measure.into(), it.outcome.map_err(ErrorCode)));
    Some(TensorRecord {
        step,
        rank,
        name: record.name,
        slot: record.slot,
        op: record.op,
        dtype: record.dtype.parse().ok()?,
        shape: record.shape.iter().map(|&len| len as usize).collect(),
        stats: Stats { count, nan, pos_inf, neg_inf, zero, negative, positive, min, max, mean, abs_mean },
        hash: u128::from_le_bytes(record.hash),
        overflowed: record.overflowed,
        values: record.values,
        measured: measured.collect(),
    })
}
