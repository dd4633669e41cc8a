//! Reads a graph's execution order, and finds the operators that file names stand for.

use std::collections::HashMap;
use std::path::Path;

use crate::Result;
use crate::exchange::files::fault;

const HEADING: &str = "NodeExecutionOrder-FullNameWithScope";

#[derive(Default)]
pub(super) struct Order {
    /// Full names, in execution order.
    pub nodes: Vec<String>,
    /// Positions by full name, and by the name without scopes; `None` where several operators share one.
    full: HashMap<String, Option<usize>>,
    bare: HashMap<String, Option<usize>>,
}

impl Order {
    /// It is empty if the dump has none for this graph.
    pub fn read(rank_folder: &Path, graph: u32) -> Result<Self> {
        let path = rank_folder.join(format!("execution_order/ms_execution_order_graph_{graph}.csv"));
        let mut order = Order::default();
        if !path.exists() {
            return Ok(order);
        }
        let malformed = |cause: csv::Error| fault(&path, None, cause.to_string());
        let mut rows =
            csv::ReaderBuilder::new().has_headers(false).flexible(true).from_path(&path).map_err(malformed)?;
        for row in rows.records() {
            if let Some(name) = row.map_err(malformed)?.get(0).filter(|&name| name != HEADING) {
                order.push(name);
            }
        }
        Ok(order)
    }

    fn push(&mut self, name: &str) {
        let bare = name.rsplit('/').next().unwrap_or(name);
        for (index, key) in [(&mut self.full, name), (&mut self.bare, bare)] {
            index.entry(flatten(key)).and_modify(|position| *position = None).or_insert(Some(self.nodes.len()));
        }
        self.nodes.push(name.into());
    }

    /// The position of the one operator that a file's name can stand for.
    pub fn position(&self, in_file_name: &str) -> Option<usize> {
        let key = flatten(in_file_name);
        *self.full.get(&key).or_else(|| self.bare.get(&key))?
    }
}

/// By version and backend, a file's name has `--` or `_` for a slash, and may have `_` for a dot or a space.
fn flatten(name: &str) -> String {
    name.replace("--", "_").replace(['/', '\\', '.', ' '], "_")
}
