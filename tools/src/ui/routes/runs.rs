//! The list of runs, and one run's overview.

use std::collections::BTreeSet;

use anyhow::Result;
use lastgood::Timeline;
use lastgood::debugger::StreamKind;
use lastgood::pages::Dataset;

use crate::output::json::{self, Json, json};
use crate::output::overview::Overview;
use crate::search::found_json;
use crate::ui::Viewer;
use crate::ui::params::Params;
use crate::ui::target::Target;

pub fn list(viewer: &Viewer) -> Result<Json> {
    let found = viewer.folder.runs()?;
    viewer.readers.retain(|open| open.path.exists() || found.iter().any(|(url, _)| *url == open.path));
    let runs = found.into_iter().filter_map(|found| {
        let mut run = found_json(&found);
        run["name"] = viewer.folder.name(&found.0)?.into();
        Some(run)
    });
    let folder = viewer.folder.root.to_string_lossy();
    Ok(json!({ "folder": folder, "allow_control": viewer.steering.allowed, "runs": runs.collect::<Json>() }))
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
    document["scalars"] = last_values(timeline.rank(params.get("rank")?.unwrap_or(0)), target.stamp.summary.step)?;
    for (index, dataset) in overview.datasets.iter().enumerate() {
        document["datasets"][index]["shard_list"] = shards(dataset);
    }
    Ok(document)
}

fn last_values(timeline: Timeline<'_>, end: u64) -> Result<Json> {
    let mut found = Vec::new();
    for name in timeline.scalar_names()? {
        // The last value is nearly always close to the end.
        for width in [1 << 10, 1 << 20, u64::MAX] {
            let series = timeline.scalars_in(&name, end.saturating_sub(width)..=u64::MAX)?;
            if let Some((step, value)) = series.steps.last().zip(series.values.last()) {
                found.push(json!({ "name": name, "step": step, "value": json::float(*value), "gauge": series.gauge }));
                break;
            }
        }
    }
    Ok(found.into())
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
