//! The debugger's states and commands, and the rules that the live and the replay side share.

use std::fmt;

use super::Watchpoint;
use super::watch::watchpoint::Watchpoints;
use crate::{Error, Result};

/// Changes when a debugger and a trainer of different releases could misread each other.
pub(super) const PROTOCOL: u32 = 1;

/// The debugger's state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// There is no trainer, or it has recorded nothing yet.
    #[default]
    Pending,
    /// The trainer is sending its graph.
    ReceiveGraph,
    /// The trainer waits for a command.
    Waiting,
    /// A command is queued, and the trainer has not taken it yet.
    Sending,
    /// The trainer is running.
    Running,
    /// The trainer's version of lastgood cannot be steered by this one.
    Mismatch,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["pending", "receiving the graph", "waiting", "sending", "running", "mismatch"][*self as usize])
    }
}

/// Where the debugger stands.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Metadata {
    /// Its state.
    pub phase: Phase,
    /// The step that it is at.
    pub step: u64,
    /// The node that a run to a node stopped at.
    pub node: Option<String>,
    /// What the trainer computes on, such as `cpu`; empty if unknown.
    pub backend: String,
    /// Whether the watchpoints have changed since this step was judged.
    pub recheck: bool,
    pub(super) pid: u32,
    pub(super) protocol: u32,
}

/// An order to a trainer or a replay.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Command {
    /// Runs this many recorded steps, from 1 to 2^31 - 1, or without end for -1. A hit stops it early.
    Run(i64),
    /// Runs until this node has next been recorded.
    RunTo(String),
    /// Stops a running trainer at the end of its step.
    Pause,
    /// Asks the trainer to stop for good.
    Terminate,
    /// Lets the trainer run on unattended.
    Detach,
    /// Sets a watchpoint.
    Watch(Watchpoint),
    /// Replaces the watchpoint with this id.
    Update(u64, Watchpoint),
    /// Deletes one watchpoint, or all.
    Unwatch(Option<u64>),
    /// Judges the current step again, after the watchpoints have changed.
    Recheck,
    /// Moves a replay to this step.
    Reset(u64),
    /// Has a live trainer dismiss the hits so far of one watchpoint, or of all: see [`Run::dismiss`](crate::Run::dismiss).
    Dismiss(Option<u64>),
}

/// A watchpoint's id, and what it becomes.
pub(super) type Change = (u64, Option<Watchpoint>);

impl Command {
    /// Fails if the command is not allowed in this state.
    pub(super) fn check(&self, metadata: &Metadata) -> Result<()> {
        let (phase, refuse) = (metadata.phase, |reason: String| Err(Error::Invalid(reason)));
        match self {
            Command::Terminate | Command::Detach | Command::Dismiss(_) => Ok(()),
            Command::Pause if phase == Phase::Running => Ok(()),
            Command::Pause => refuse(format!("cannot pause: the state is {phase}, not running")),
            _ if phase != Phase::Waiting => {
                refuse(format!("the state is {phase}, and this command needs it to be waiting; pause first"))
            }
            Command::Run(steps) if *steps != -1 && !(1..=i64::from(i32::MAX)).contains(steps) => {
                refuse(format!("cannot run {steps} steps; give 1 to {}, or -1 for no end", i32::MAX))
            }
            Command::Recheck if !metadata.recheck => {
                refuse("there is nothing to recheck; change a watchpoint first".into())
            }
            _ => Ok(()),
        }
    }

    /// What it does to the watchpoints.
    pub(super) fn changes(&self, watchpoints: &Watchpoints) -> Result<Vec<Change>> {
        Ok(match self {
            Command::Watch(watchpoint) => vec![(watchpoints.id_for(watchpoint), Some(watchpoint.clone()))],
            Command::Update(id, watchpoint) => {
                watchpoints.ids(Some(*id))?.into_iter().map(|id| (id, Some(watchpoint.clone()))).collect()
            }
            Command::Unwatch(id) => watchpoints.ids(*id)?.into_iter().map(|id| (id, None)).collect(),
            _ => Vec::new(),
        })
    }
}

/// Fails unless `node` is one of `leaves`.
pub(super) fn check_leaf<'a>(node: &str, leaves: impl Iterator<Item = &'a str>) -> Result<()> {
    let leaves: std::collections::BTreeSet<&str> = leaves.collect();
    if leaves.contains(node) {
        return Ok(());
    }
    let scope = node.trim_end_matches(['/', '.']);
    let inside: Vec<_> = leaves
        .iter()
        .filter(|leaf| leaf.strip_prefix(scope).is_some_and(|rest| rest.starts_with(['/', '.'])))
        .collect();
    match inside.is_empty() {
        true => Err(Error::unknown("node", node, leaves)),
        false => Err(Error::unknown("leaf", format!("{node}, which is a scope"), inside)),
    }
}
