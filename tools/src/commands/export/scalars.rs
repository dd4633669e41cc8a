//! Exports scalars as a TensorBoard event file, CSV or JSON Lines.

use anyhow::Result;
use lastgood::Timeline;
use lastgood::exchange::{ExportedScalars, Format, ScalarExport};

use super::Args;
use crate::output::{self, json, text};

pub fn run(timeline: &Timeline<'_>, format: Format, args: &Args) -> Result<bool> {
    let ExportedScalars { points, media, .. } =
        timeline.export_scalars(&args.file, &ScalarExport::new().format(format).names(&args.scalar))?;
    let file = args.file.to_string_lossy();
    if args.json {
        return json::print(
            &serde_json::json!({"content": "scalars", "value_count": points, "media_count": media, "files": [file]}),
        );
    }
    output::print(format_args!(
        "Exported {} to {}.",
        text::count((points + media) as usize, "value"),
        text::escape(file)
    ))
}
