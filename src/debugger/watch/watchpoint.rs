//! Watchpoints: a condition, the nodes that it watches, and what a live hit does.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::condition::{RANGE, Target};
use crate::catalog::Position;
use crate::debugger::{Body, Condition, Stream, TensorRecord};
use crate::{Error, Result};

const ACTIVATIONS: [&str; 23] = [
    "celu",
    "elu",
    "fastgelu",
    "gelu",
    "glu",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hsigmoid",
    "hswish",
    "leakyrelu",
    "logsoftmax",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "reluv2",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
];

/// What a live trainer does on a hit while no debugger is steering it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnHit {
    /// Warns of the first hit, and goes on.
    #[default]
    Warn,
    /// Also sets [`Run::stop_requested`](crate::Run::stop_requested).
    Stop,
    /// Also waits for a debugger at the end of the step.
    Pause,
}

/// A condition on some nodes, written as in `tensor_too_large:max_gt=100@encoder,head`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Watchpoint {
    /// What it tests.
    pub condition: Condition,
    /// Names, scopes that end before a `/` or a `.`, or `op=TYPE`. None means all nodes.
    pub nodes: Vec<String>,
    /// What a live hit does.
    pub on_hit: OnHit,
}

impl Watchpoint {
    /// Watches every node that the condition applies to, and warns.
    pub fn new(condition: Condition) -> Self {
        Watchpoint { condition, nodes: Vec::new(), on_hit: OnHit::Warn }
    }

    /// Checks for the usual faults: dead or stuck weights, overflow, and saturated activations.
    pub fn recommended() -> Vec<Watchpoint> {
        let (tanh, sigmoid) = (8.8f64.tanh(), |v: f64| 1.0 / (1.0 + (-v).exp()));
        let range = |test, limit, start, end| vec![(test, limit), (RANGE[0], start), (RANGE[1], end)];
        let trainable = Some(TensorRecord::PARAMETER);
        [
            ("weight_initialization", vec![("zero_percentage_ge", 100.0)], None),
            ("tensor_all_zero", vec![], None),
            ("weight_change_too_large", vec![("abs_mean_update_ratio_gt", 1.0)], None),
            ("weight_change_too_small", vec![], trainable),
            ("weight_not_changed", vec![], trainable),
            ("gradient_vanishing", vec![("abs_mean_lt", 1e-9)], None),
            ("tensor_overflow", vec![], None),
            ("operator_overflow", vec![], None),
            ("activation_range", range("range_percentage_lt", 0.1, -tanh, tanh), Some("Tanh")),
            ("activation_range", range("range_percentage_lt", 0.1, sigmoid(-16.2), sigmoid(16.2)), Some("Sigmoid")),
            ("activation_range", range("range_percentage_gt", 99.9, -1.0, 0.0), Some("ReLU")),
        ]
        .into_iter()
        .filter_map(|(name, parameters, op)| {
            let nodes = op.map(|op| format!("op={op}")).into_iter().collect();
            Some(Watchpoint { nodes, ..Watchpoint::new(Condition::new(name, &parameters).ok()?) })
        })
        .collect()
    }

    /// The recommended ones, and one for a spike in a loss. A live trainer leaves spikes to its guard.
    pub fn recommended_for_replay() -> Vec<Watchpoint> {
        Self::recommended().into_iter().chain(Condition::new("scalar_spike", &[]).map(Watchpoint::new)).collect()
    }

    /// Whether it applies to this tensor.
    pub fn selects(&self, record: &TensorRecord) -> bool {
        let targeted = match self.condition.kind.target {
            Target::Any => true,
            Target::Weights => is_weight(record),
            Target::Gradients => is_gradient(record),
            Target::Activations => !is_gradient(record) && is_activation(record),
            Target::Losses => {
                record.op == "Scalar" && (!self.nodes.is_empty() || record.name.to_lowercase().contains("loss"))
            }
        };
        targeted && (self.nodes.is_empty() || self.nodes.iter().any(|node| matches(node, record)))
    }
}

fn matches(node: &str, record: &TensorRecord) -> bool {
    let within = |name: &str| {
        name.strip_prefix(node.trim_end_matches(['/', '.']))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '.']))
    };
    match node.strip_prefix("op=") {
        Some(op) => operator(record).eq_ignore_ascii_case(op),
        // A layer's scope covers its gradients too.
        None => within(&record.name) || (is_gradient(record) && within(&record.name[TensorRecord::GRADIENTS.len()..])),
    }
}

fn is_gradient(record: &TensorRecord) -> bool {
    record
        .name
        .get(..TensorRecord::GRADIENTS.len())
        .is_some_and(|scope| scope.eq_ignore_ascii_case(TensorRecord::GRADIENTS))
}

fn is_weight(record: &TensorRecord) -> bool {
    const OPTIMIZER_STATE: [&str; 7] = ["optimizer", "moments", "moment1", "moment2", "accum", "exp_avg", "exp_avg_sq"];
    let parts = || record.name.split(['/', '.']);
    matches!(record.op.as_str(), "" | TensorRecord::PARAMETER | TensorRecord::FROZEN)
        && matches!(parts().next_back(), Some("weight" | "bias"))
        && !is_gradient(record)
        && !parts().any(|part| OPTIMIZER_STATE.contains(&part))
}

fn is_activation(record: &TensorRecord) -> bool {
    // Libraries wrap these as, say, NewGELUActivation.
    let op = operator(record);
    op.ends_with("Activation") || ACTIVATIONS.iter().any(|known| known.eq_ignore_ascii_case(op))
}

/// The operator's type; without one, the end of the name, so that `block/relu1` is a ReLU.
fn operator(record: &TensorRecord) -> &str {
    match record.op.as_str() {
        "" => record
            .name
            .rsplit(['/', '.'])
            .next()
            .unwrap_or_default()
            .trim_end_matches(|c: char| c.is_ascii_digit() || c == '_'),
        op => op,
    }
}

impl FromStr for Watchpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (condition, nodes) = text.split_once('@').unwrap_or((text, ""));
        let nodes = nodes.split(',').map(str::trim).filter(|node| !node.is_empty()).map(String::from).collect();
        Ok(Watchpoint { nodes, ..Watchpoint::new(condition.parse()?) })
    }
}

impl fmt::Display for Watchpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.condition, if self.nodes.is_empty() { "" } else { "@" }, self.nodes.join(","))
    }
}

/// The watchpoints that are set, by id.
#[derive(Clone, Debug, Default)]
pub(crate) struct Watchpoints {
    pub set: BTreeMap<u64, Watchpoint>,
    pub last_id: u64,
}

impl Watchpoints {
    /// Folds the watchpoint stream. Every attempt's changes count, since a resume keeps watchpoints.
    pub fn read(stream: &Stream) -> Result<Self> {
        let mut watchpoints = Watchpoints::default();
        for event in stream.read(Position::default(), usize::MAX)? {
            if let Body::Watchpoint { id, watchpoint } = event.body {
                watchpoints.apply(id, watchpoint);
            }
        }
        Ok(watchpoints)
    }

    pub fn apply(&mut self, id: u64, watchpoint: Option<Watchpoint>) {
        self.last_id = self.last_id.max(id);
        match watchpoint {
            Some(watchpoint) => self.set.insert(id, watchpoint),
            None => self.set.remove(&id),
        };
    }

    /// The id for a watchpoint. One that is already set keeps its id, so a restarted script adds none.
    pub fn id_for(&self, new: &Watchpoint) -> u64 {
        let same = self.set.iter().find(|(_, old)| old.condition == new.condition && old.nodes == new.nodes);
        same.map_or(self.last_id + 1, |(id, _)| *id)
    }

    /// Whether any of them compares this tensor with its earlier self.
    pub fn compare(&self, record: &TensorRecord) -> bool {
        self.set.values().any(|watchpoint| watchpoint.condition.needs_previous() && watchpoint.selects(record))
    }

    /// The one id, which must be set, or all ids.
    pub fn ids(&self, id: Option<u64>) -> Result<Vec<u64>> {
        match id {
            Some(id) if self.set.contains_key(&id) => Ok(vec![id]),
            Some(id) => Err(Error::unknown("watchpoint", id, self.set.keys())),
            None => Ok(self.set.keys().copied().collect()),
        }
    }
}
