//! `lastgood place`

use std::path::PathBuf;

use anyhow::Result;
use lastgood::Run;
use lastgood::placement::{Plan, Universe};

use super::Outcome;
use crate::output::json::{self, Json, json};
use crate::output::table::Table;
use crate::output::{self, text};

/// Show which rank reads which shard, and the share of bytes that are read where they lie
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood place runs/ranker --topology cluster.toml --world-size 4")]
pub struct Args {
    /// The run's folder or URL
    run: PathBuf,
    /// Show only this data set
    #[arg(long, value_name = "NAME")]
    dataset: Option<String>,
    /// The number of ranks [default: those that the topology places, or one for each computer]
    #[arg(long, value_name = "N")]
    world_size: Option<u32>,
    /// First store this TOML file's topology in the run
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// First store this computer's sockets and cores as the run's topology
    #[arg(long, conflicts_with = "topology")]
    discover: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    // The run is opened read-only first, so that a mistyped folder or name neither creates nor changes a run.
    let run = Run::open_readonly(&args.run)?;
    let names = match &args.dataset {
        Some(name) => vec![run.dataset(name)?.name().to_owned()],
        None => run.dataset_names()?,
    };
    if args.topology.is_some() || args.discover {
        crate::location::check_no_trainer(&args.run)?;
        let writer = Run::open(&args.run)?;
        writer.set_topology(args.topology.as_deref())?;
        writer.close()?;
        output::note("note", "the topology is stored in the run");
    }
    let topology = run.topology()?;
    let world_size = args.world_size.unwrap_or(topology.world_size());
    let plans = names.iter().map(|name| Ok((name, run.plan(name, world_size)?))).collect::<Result<Vec<_>>>()?;
    if args.json {
        let datasets: Json = plans.iter().map(|(name, plan)| to_json(name, plan)).collect();
        json::print(
            &json!({ "world_size": world_size, "datasets": datasets, "resources": resources(topology.universe()) }),
        )?;
    } else if plans.is_empty() {
        output::print("The run has no data sets; `lastgood import` adds one.")?;
    } else {
        output::print(plans.iter().map(|(name, plan)| to_text(name, plan)).collect::<Vec<_>>().join("\n\n"))?;
    }
    Ok(Outcome::Fine)
}

fn resources(universe: &Universe) -> Json {
    (universe.resources().iter())
        .map(|it| json!({ "name": it.name, "level": it.level.name(), "parent": it.parent, "locality": it.locality }))
        .collect()
}

fn to_json(name: &str, plan: &Plan) -> Json {
    let shards = plan.shards.iter().enumerate().map(
        |(shard, it)| json!({ "shard": shard, "rank": it.rank, "bytes": it.bytes, "local": it.local, "lies_on": it.lies_on }),
    );
    let ranks: Json = plan.ranks.iter().enumerate().map(|(rank, on)| json!({ "rank": rank, "runs_on": on })).collect();
    json!({ "name": name, "local_share": plan.local_share(), "ranks": ranks, "shards": shards.collect::<Json>() })
}

fn to_text(name: &str, plan: &Plan) -> String {
    let rows = plan.shards.iter().enumerate().map(|(shard, it)| {
        let (runs_on, local) = (plan.ranks[it.rank as usize].clone(), if it.local { "yes" } else { "no" });
        [shard.to_string(), text::bytes(it.bytes), it.lies_on.join(", "), it.rank.to_string(), runs_on, local.into()]
    });
    format!(
        "{} on {}: {:.1}% of the bytes are local\n{}",
        text::escape(name),
        text::count(plan.ranks.len(), "rank"),
        100.0 * plan.local_share(),
        Table::new(&[">SHARD", ">SIZE", "LIES ON", ">RANK", "RUNS ON", "LOCAL"], rows)
    )
}
