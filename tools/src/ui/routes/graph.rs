//! The graph's nodes, and the recorded names that it lacks.

use std::collections::HashSet;

use anyhow::Result;

use crate::output::json::{Json, json};
use crate::ui::grid::Grid;
use crate::ui::params::Params;
use crate::ui::target::Target;

pub fn get(target: &Target, params: &Params) -> Result<Json> {
    let rank = params.get("rank")?;
    let (graphs, grid) = (target.timeline()?.recordings().graphs()?, Grid::whole(target, rank)?);
    let recorded: HashSet<_> = grid.rows.iter().map(|row| &row.name).collect();
    let graphs = graphs.iter().filter(|(own, _)| rank.is_none_or(|rank| rank == *own));
    let described = graphs.flat_map(|(_, graph)| &graph.nodes).map(|node| (&node.name, &node.op, &node.inputs[..]));
    let mut seen = HashSet::new();
    let nodes = described
        .chain(grid.rows.iter().map(|row| (&row.name, &row.op, &[][..])))
        .filter(|(name, ..)| seen.insert(*name))
        .map(|(name, op, inputs)| json!({ "name": name, "op": op, "inputs": inputs, "recorded": recorded.contains(name) }));
    Ok(json!({ "nodes": nodes.collect::<Json>() }))
}
