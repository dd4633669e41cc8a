//! The list of runs, and one run's overview.

use std::collections::BTreeSet;

use anyhow::Result;
use lastgood::Value;
use lastgood::debugger::{ScalarSummary, StreamKind};
use lastgood::pages::Dataset;

use crate::location;
use crate::output::json::{self, Json, json};
use crate::output::overview::Overview;
use crate::ui::Viewer;
use crate::ui::params::Params;
use crate::ui::target::Target;

pub fn list(viewer: &Viewer) -> Result<Json> {
    let (found, left_out) = viewer.folder.runs()?;
    let found = Vec::from_iter(found.into_iter().filter_map(|(path, it)| Some((location::real(&path).ok()?, it))));
    viewer.readers.retain(|open| open.path.exists() || found.iter().any(|(url, _)| *url == open.path));
    let runs = viewer.listing.describe(&found).into_iter().zip(&found).filter_map(|(mut run, (path, _))| {
        run["name"] = viewer.folder.name(path)?.into();
        Some(run)
    });
    Ok(json!({
        "folder": viewer.folder.root.to_string_lossy(), "allow_control": viewer.steering.allowed,
        "runs": runs.collect::<Json>(), "left_out": left_out,
    }))
}

pub fn one(target: &Target, params: &Params) -> Result<Json> {
    let (run, path, folder) = (target.run()?, &target.identity.path, &target.viewer.folder);
    let (overview, timeline) = (Overview::read(run, path.clone(), None)?, target.timeline()?);
    let parent = overview.attempts.iter().rev().find_map(|attempt| {
        let parent = attempt.forked_from.as_ref()?;
        Some(json!({ "name": folder.name(parent), "path": parent.to_string_lossy(), "step": attempt.resumed_from }))
    });
    let ranks: BTreeSet<_> =
        timeline.scalar_ranks()?.into_iter().chain(run.stream(StreamKind::Tensor).ranks()?).collect();

    let mut document = overview.to_json();
    document["name"] = folder.name(path).into();
    document["parent"] = parent.into();
    document["ranks"] = ranks.into_iter().collect();
    document["scalars"] =
        timeline.rank(params.get("rank")?.unwrap_or(0)).scalar_summaries()?.iter().map(scalar).collect();
    document["settings"] = settings(overview.config.leaves());
    let machine = timeline.rank(params.get("rank")?.unwrap_or(0)).machine_names()?;
    document["machine"] = machine.into_iter().map(|(title, name)| json!({ "title": title, "name": name })).collect();
    for (index, attempt) in overview.attempts.iter().enumerate() {
        let known = attempt.environment.leaves().into_iter().filter(|(_, leaf)| **leaf != Value::None);
        document["attempts"][index]["environment"] = settings(known);
    }
    for (index, dataset) in overview.datasets.iter().enumerate() {
        document["datasets"][index]["shard_list"] = shards(dataset);
    }
    Ok(document)
}

fn scalar(it: &ScalarSummary) -> Json {
    let [value, min, max] = [it.last, it.min, it.max].map(json::float);
    json!({ "name": it.name, "step": it.step, "value": value, "min": min, "max": max, "gauge": it.gauge })
}

/// A config's leaves as text, since a number in JavaScript cannot hold every integer.
fn settings<'a>(leaves: impl IntoIterator<Item = (String, &'a Value)>) -> Json {
    let text = |leaf: &Value| match leaf {
        Value::Text(text) => text.clone(),
        // Python stores an integer of more than 64 bits in hex.
        Value::Tagged(_, inner) if let Some(hex) = inner.as_text() => {
            let whole = hex.strip_prefix("0x").and_then(|digits| u128::from_str_radix(digits, 16).ok());
            whole.map_or(hex.into(), |whole| whole.to_string())
        }
        other => json::value(other).to_string(),
    };
    leaves.into_iter().map(|(key, leaf)| json!([key, text(leaf)])).collect()
}

fn shards(dataset: &Dataset) -> Json {
    let pages = dataset.page_infos();
    let shard = |(index, format): (usize, &lastgood::pages::PageFormat)| {
        let own = || pages.iter().filter(|page| page.shard == index);
        json!({
            "index": index, "format": format.name(), "pages": own().count(),
            "rows": own().map(|page| page.rows).sum::<u64>(), "bytes": own().map(|page| page.bytes).sum::<u64>(),
        })
    };
    dataset.shards().iter().enumerate().map(shard).collect()
}
