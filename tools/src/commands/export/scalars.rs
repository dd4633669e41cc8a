//! Exports scalars as a TensorBoard event file, CSV or JSON Lines.

use anyhow::Result;
use lastgood::Timeline;
use lastgood::exchange::{Format, ScalarExport};

use super::Args;
use crate::output::{self, json, text};

pub fn run(timeline: &Timeline<'_>, format: Format, args: &Args) -> Result<bool> {
    let points = timeline.export_scalars(&args.file, &ScalarExport::new().format(format).names(&args.scalar))?.points;
    let file = args.file.to_string_lossy();
    if args.json {
        return json::print(&serde_json::json!({"content": "scalars", "value_count": points, "files": [file]}));
    }
    output::print(format_args!("Exported {} to {}.", text::count(points as usize, "value"), text::escape(file)))
}
