//! What the events of the streams say.

use crate::Value;
use crate::catalog::Position;
use crate::debugger::{Command, Hit, Metadata, TensorRecord, Watchpoint};

/// An event of a stream.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// Its place in the stream.
    pub position: Position,
    /// The step that it belongs to.
    pub step: u64,
    /// The attempt that wrote it.
    pub attempt: u32,
    /// The rank that wrote it.
    pub rank: u32,
    /// What it says.
    pub body: Body,
}

/// What an event says.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Body {
    /// In any stream: plain data of the caller's choosing.
    Value(Value),
    /// In the command stream: an order that the trainer took.
    Command(Command),
    /// In the data stream: the trainer's answer to a command.
    #[non_exhaustive]
    Reply {
        /// The number that the command was sent under.
        to: u64,
        /// The watchpoint that it set, or why it was refused.
        outcome: std::result::Result<Option<u64>, String>,
    },
    /// In the metadata stream: the debugger's new state.
    Metadata(Metadata),
    /// In the graph stream.
    Graph(Graph),
    /// In the tensor stream: the tensors of one call, in order.
    Tensors(Vec<TensorRecord>),
    /// In the tensor stream: which data the step is training on.
    Batch(Value),
    /// In the watchpoint stream: one was set or updated, or, without `watchpoint`, deleted.
    #[non_exhaustive]
    Watchpoint {
        /// Its id.
        id: u64,
        /// What it now is.
        watchpoint: Option<Watchpoint>,
    },
    /// In the hit stream.
    Hit(Hit),
    /// In the hit stream: the step's earlier hits are replaced by those that follow.
    Recheck,
    /// In the device stream. A rank's last one counts.
    Device(Device),
    /// In the hit stream: the hits before it no longer count. It has step 0, so that no resume cuts it off.
    #[non_exhaustive]
    Dismissal {
        /// The watchpoint whose hits are meant, or `None` for all.
        watchpoint: Option<u64>,
    },
}

impl From<Value> for Body {
    fn from(value: Value) -> Self {
        Body::Value(value)
    }
}

/// A model's nodes, in execution order where that is known.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Graph {
    /// Its name.
    pub name: String,
    /// Its nodes.
    pub nodes: Vec<GraphNode>,
}

/// A node of a [`Graph`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct GraphNode {
    /// Its name, with its scopes.
    pub name: String,
    /// Its type.
    pub op: String,
    /// The nodes that it reads.
    pub inputs: Vec<String>,
}

/// Where a rank ran.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Device {
    /// The host.
    pub server: String,
    /// The device's id on that host.
    pub device_id: u32,
    /// Its kind, such as `cpu` or `cuda`.
    pub backend: String,
    /// The names of its graphs.
    pub graphs: Vec<String>,
    /// How many steps it has run.
    pub step_count: u64,
    /// Set if its tensors were recorded without the order in which they were computed.
    pub unordered: bool,
}

impl Device {
    /// The backend that a device is stored with while a dump is being imported.
    pub(crate) const UNFINISHED_IMPORT: &str = "unfinished import";
}
