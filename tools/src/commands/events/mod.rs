//! `lastgood events`

mod body;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use lastgood::Run;
use lastgood::debugger::{Event, Position, StreamKind};

use self::body::{body_json, body_text};
use super::{FOLLOW_INTERVAL, Outcome};
use crate::output::json::json;
use crate::output::{self, text};

/// How many events are held at a time, so that a stream of any length can be listed.
const BATCH: usize = 4096;

/// List the events of one of the debugger's streams
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood events runs/gpt2 metadata --attempt all")]
pub struct Args {
    /// The run's folder or URL
    run: PathBuf,
    /// command, data, metadata, graph, tensor, watchpoint, watchpoint_hit or device
    stream: StreamKind,
    /// Only the events of this rank
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// The timeline as it stood when attempt N ended; `all` includes what every resume cut off
    #[arg(long, value_name = "N|all", value_parser = parse_scope)]
    attempt: Option<Scope>,
    /// Go on printing new events, until interrupted
    #[arg(long, short)]
    follow: bool,
    /// Print JSON; with --follow, one object a line
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy)]
enum Scope {
    Until(u32),
    All,
}

fn parse_scope(text: &str) -> Result<Scope, &'static str> {
    match text {
        "all" => Ok(Scope::All),
        _ => text.parse().map(Scope::Until).map_err(|_| "give an attempt's number, or `all`"),
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let run = Run::open_readonly(&args.run)?;
    if let Some(Scope::Until(attempt)) = args.attempt {
        run.timeline_of(attempt)?;
    }
    let (mut positions, mut printed) = (BTreeMap::new(), 0);
    let mut print = |event: &Event| {
        printed += 1;
        output::print(line(event, &args, printed == 1))
    };
    let one_document = args.json && !args.follow;
    if one_document {
        output::print(format_args!(r#"{{"stream": "{}", "events": ["#, args.stream))?;
    }
    while read_new(&run, &args, &mut positions, &mut print)? && args.follow {
        std::thread::sleep(FOLLOW_INTERVAL);
    }
    if one_document {
        output::print("]}")?;
    } else if printed == 0 {
        output::print(format_args!("There are no such events in the {} stream.", args.stream))?;
    }
    output::warnings(&run);
    Ok(Outcome::Fine)
}

/// Passes `print` the selected events after each rank's position. Returns false as soon as `print` does.
fn read_new(
    run: &Run,
    args: &Args,
    positions: &mut BTreeMap<u32, Position>,
    print: &mut impl FnMut(&Event) -> Result<bool>,
) -> Result<bool> {
    let stream = run.stream(args.stream);
    let of_rank = |rank| args.rank.is_none_or(|wanted| wanted == rank);
    for rank in stream.ranks()?.into_iter().filter(|&rank| !args.stream.is_per_rank() || of_rank(rank)) {
        let position = positions.entry(rank).or_default();
        loop {
            let events = stream.rank(rank).read(*position, BATCH)?;
            let Some(last) = events.last() else { break };
            *position = last.position.next();
            // This is read after the events, so that it covers every attempt that they belong to.
            let last_steps = last_steps(run, args.attempt)?;
            for event in &events {
                let in_scope = last_steps.get(&event.attempt).is_some_and(|&last| event.step <= last);
                if in_scope && of_rank(event.rank) && !print(event)? {
                    return Ok(false);
                }
            }
            if events.len() < BATCH {
                break;
            }
        }
    }
    Ok(true)
}

/// For each attempt in scope, its last step that no later resume rolled back.
fn last_steps(run: &Run, scope: Option<Scope>) -> Result<BTreeMap<u32, u64>> {
    Ok(match scope {
        None => run.timeline().last_steps()?,
        Some(Scope::Until(attempt)) => run.timeline_of(attempt)?.last_steps()?,
        Some(Scope::All) => run.attempts()?.iter().map(|attempt| (attempt.id, u64::MAX)).collect(),
    })
}

/// An event, with the heading or the comma that goes before it. The widths are fixed, since later rows are unknown.
fn line(event: &Event, args: &Args, first: bool) -> String {
    let Event { position, step, attempt, rank, body, .. } = event;
    if args.json {
        let (Position { epoch, sequence, .. }, (kind, body)) = (position, body_json(body));
        let object = json!({
            "epoch": epoch, "sequence": sequence, "step": step, "attempt": attempt, "rank": rank,
            "kind": kind, "body": body,
        });
        return format!("{}{object}", if first || args.follow { "" } else { "," });
    }
    let heading = if first { "POSITION          STEP  ATTEMPT  RANK  BODY\n" } else { "" };
    let body = text::escape(body_text(body));
    format!("{heading}{:<12}  {step:>8}  {attempt:>7}  {rank:>4}  {body}", position.to_string())
}
