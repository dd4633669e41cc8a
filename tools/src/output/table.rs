//! Aligned columns without borders.

use std::fmt;

use comfy_table::{CellAlignment, presets};

use super::text::escape;

/// How many rows an abridged table keeps at each end.
const KEPT: usize = 5;

/// A table whose cells are escaped for the terminal.
pub struct Table {
    header: Vec<&'static str>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Makes a table with these headings, or with no header if there are none. A leading `>` right-aligns a column.
    pub fn new<const N: usize>(header: &[&'static str], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        Table { header: header.into(), rows: rows.into_iter().map(|row| row.iter().map(escape).collect()).collect() }
    }

    /// Leaves out the middle of a long table.
    pub fn abridged(mut self) -> Self {
        if self.rows.len() > 2 * KEPT + 1 {
            self.rows.splice(KEPT..self.rows.len() - KEPT, [vec!["...".into()]]);
        }
        self
    }

    /// Whether the table has no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        if !self.header.is_empty() {
            table.set_header(self.header.iter().map(|heading| heading.trim_start_matches('>')));
        }
        table.add_rows(&self.rows);
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if self.header.get(index).is_some_and(|heading| heading.starts_with('>')) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        f.write_str(&table.trim_fmt())
    }
}
