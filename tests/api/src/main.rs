//! Checks that the library still has every public item of a release. `make test-api` runs it.
//!
//! - `lastgood-api-check RUSTDOC_JSON` lists the public API, one item on each line.
//! - `lastgood-api-check RUSTDOC_JSON LIST..` fails unless each line of each list still holds.

mod api;
mod paths;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use api::Api;

fn main() -> Result<ExitCode> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let (json, lists) = args.split_first().context("usage: lastgood-api-check RUSTDOC_JSON [LIST..]")?;
    let api = Api::read(json).with_context(|| format!("cannot read {json} as rustdoc's JSON"))?;
    if lists.is_empty() {
        api.lines().for_each(|line| println!("{line}"));
    }
    for list in lists {
        let text = std::fs::read_to_string(list).with_context(|| format!("cannot read {list}"))?;
        let (missing, count) = (api.missing(text.lines()), text.lines().count());
        ensure!(count > 0, "{list} is empty");
        if !missing.is_empty() {
            eprintln!("These items of {list} were removed or changed, which breaks programs that use them:");
            missing.iter().for_each(|line| eprintln!("  {line}"));
            return Ok(ExitCode::FAILURE);
        }
        println!("All {count} items of {list} are unchanged.");
    }
    Ok(ExitCode::SUCCESS)
}
