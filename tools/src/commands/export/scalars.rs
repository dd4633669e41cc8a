//! Scalars, as an event file, CSV or JSON Lines.

use anyhow::Result;
use lastgood::Timeline;
use lastgood::exchange::{ScalarFormat, export_scalars};

use super::Args;
use crate::output::{self, json, text};

pub fn run(timeline: &Timeline<'_>, format: ScalarFormat, args: &Args) -> Result<bool> {
    let points = export_scalars(timeline, &args.file, format, &args.scalar)?;
    let file = args.file.to_string_lossy();
    if args.json {
        return json::print(&serde_json::json!({"points": points, "file": file}));
    }
    output::print(format_args!("Exported {} to {}.", text::count(points as usize, "point"), text::escape(file)))
}
