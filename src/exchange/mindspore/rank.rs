//! Checks one rank's folder, and puts its tensors in the order in which they were computed.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::files::TensorFile;
use super::order::Order;
use super::{files, metadata};
use crate::Result;
use crate::debugger::{Device, Graph, GraphNode, TensorRecord};
use crate::exchange::files::npy::Npy;

pub(super) struct Rank {
    pub id: u32,
    pub device: Device,
    pub graphs: Vec<Graph>,
    pub tensors: Vec<TensorFile>,
    pub bytes: u64,
}

impl Rank {
    pub fn scan(id: u32, folder: &Path) -> Result<Self> {
        let (mut graphs, mut tensors) = (Vec::new(), Vec::new());
        let graph_folders = metadata::net_folder(folder)?.map(|net| files::numbered(&net, "")).transpose()?;
        for (graph, graph_folder) in graph_folders.unwrap_or_default() {
            let mut found = files::tensors(&graph_folder, graph)?;
            let nodes = place(&mut found, &Order::read(folder, graph)?);
            graphs.push((graph, nodes));
            tensors.append(&mut found);
        }
        tell_graphs_apart(&mut graphs, &mut tensors);
        keep_latest(&mut tensors);
        sort(&mut tensors);
        let bytes = tensors.iter().map(|tensor| Ok(Npy::open(&tensor.path)?.size as u64)).sum::<Result<u64>>()?;
        let graphs: Vec<_> =
            graphs.into_iter().map(|(id, nodes)| Graph { name: format!("graph_{id}"), nodes }).collect();
        let device = Device {
            graphs: graphs.iter().map(|graph| graph.name.clone()).collect(),
            step_count: tensors.last().map_or(0, |tensor| tensor.step),
            unordered: tensors.iter().any(|tensor| tensor.position.is_none() && tensor.op != TensorRecord::PARAMETER),
            ..metadata::device(folder, id)?
        };
        Ok(Rank { id, device, graphs, tensors, bytes })
    }
}

/// Gives one graph's tensors their full names and positions, and returns its nodes.
fn place(tensors: &mut [TensorFile], order: &Order) -> Vec<GraphNode> {
    let node = |name: &String, op: &str| GraphNode { name: name.clone(), op: op.into(), inputs: Vec::new() };
    let mut nodes: Vec<_> = order.nodes.iter().map(|name| node(name, "")).collect();
    let mut unlisted = HashSet::new();
    tensors.sort_by_key(|tensor| tensor.timestamp);
    for tensor in tensors {
        tensor.position = order.position(&tensor.node);
        if let Some(position) = tensor.position {
            tensor.node.clone_from(&nodes[position].name);
            nodes[position].op.clone_from(&tensor.op);
        } else {
            tensor.node = tensor.node.replace("--", "/");
            if unlisted.insert(tensor.node.clone()) {
                nodes.push(node(&tensor.node, &tensor.op));
            }
        }
    }
    nodes
}

/// Operators of one name in several graphs get their graph as a scope. Parameters really are shared.
fn tell_graphs_apart(graphs: &mut [(u32, Vec<GraphNode>)], tensors: &mut [TensorFile]) {
    let (mut first_graph, mut shared) = (HashMap::new(), HashSet::new());
    for tensor in tensors.iter().filter(|tensor| tensor.op != TensorRecord::PARAMETER) {
        if *first_graph.entry(&tensor.node).or_insert(tensor.graph) != tensor.graph {
            shared.insert(tensor.node.clone());
        }
    }
    let in_graphs = graphs.iter_mut().flat_map(|(id, nodes)| nodes.iter_mut().map(|node| (*id, &mut node.name)));
    let in_tensors = tensors.iter_mut().map(|tensor| (tensor.graph, &mut tensor.node));
    for (graph, name) in in_graphs.chain(in_tensors).filter(|(_, name)| shared.contains(*name)) {
        *name = format!("graph_{graph}/{name}");
    }
}

fn keep_latest(tensors: &mut Vec<TensorFile>) {
    tensors.sort_by_cached_key(|tensor| (tensor.step, tensor.name(), tensor.slot, Reverse(tensor.timestamp)));
    tensors.dedup_by_key(|tensor| (tensor.step, tensor.name(), tensor.slot));
}

/// A step's graphs go by their first timestamp, and unlisted nodes follow the listed ones by theirs.
fn sort(tensors: &mut [TensorFile]) {
    tensors.sort_by_key(|tensor| tensor.timestamp);
    let (mut graph_starts, mut node_starts) = (HashMap::new(), HashMap::new());
    for (index, tensor) in tensors.iter().enumerate() {
        graph_starts.entry((tensor.step, tensor.graph)).or_insert(index);
        node_starts.entry((tensor.step, tensor.node.clone())).or_insert(index);
    }
    tensors.sort_by_cached_key(|tensor| {
        let node = tensor.position.ok_or_else(|| node_starts[&(tensor.step, tensor.node.clone())]);
        (tensor.step, graph_starts[&(tensor.step, tensor.graph)], node, tensor.is_output, tensor.slot)
    });
}
