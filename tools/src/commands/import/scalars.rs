//! Imports scalars from TensorBoard event files, CSV or JSON Lines.

use anyhow::Result;
use lastgood::exchange::{ImportedScalars, ScalarImport};

use super::{Args, into_run};
use crate::output::progress::Progress;
use crate::output::{self, json, text};

pub fn run(args: &Args) -> Result<bool> {
    let ImportedScalars { names, points, media, .. } = into_run(&args.run, |run| {
        let progress = Progress::new("importing");
        let advance = |done, total| progress.set(done, total);
        run.import_scalars(
            &args.file,
            &args.format.into_iter().fold(ScalarImport::new().progress(&advance), ScalarImport::format),
        )
    })?;
    if args.json {
        return json::print(
            &serde_json::json!({"content": "scalars", "names": names, "value_count": points, "media_count": media}),
        );
    }
    output::print(format_args!(
        "Imported {} with {}: {}.{}",
        text::count(names.len(), "scalar"),
        text::count(points as usize, "value"),
        text::escape(text::abridged(&names)),
        if media > 0 {
            format!(" `lastgood media` lists the other {}.", text::count(media as usize, "value"))
        } else {
            String::new()
        }
    ))
}
