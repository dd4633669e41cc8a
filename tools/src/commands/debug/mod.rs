//! `lastgood debug`

mod attachment;
mod line;
mod session;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use lastgood::{Run, Status, Summary};

use self::attachment::Attachment;
use self::line::Line;
use self::session::Session;
use super::Outcome;
use crate::choice;
use crate::output;

/// Steer a live trainer, or step through a finished run
#[derive(clap::Args)]
#[command(after_help = "It reads commands from standard input; `help` lists them.\n\nExample:\n  \
    printf 'watch tensor_overflow\\nrun -1\\ntensors\\n' | lastgood debug runs/gpt2")]
pub struct Args {
    /// The run's folder or URL
    run: PathBuf,
    /// Step through the history, even if a trainer is writing the run
    #[arg(long)]
    replay: bool,
    /// Step through the timeline as it stood when attempt N ended
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Answer each command with one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let run = Run::open_readonly(&args.run)?;
    // A trainer cannot be steered through its bucket.
    let may_attach = !args.replay && args.attempt.is_none() && lastgood::mirror::url(&args.run)?.is_none();
    let live = may_attach && matches!(Summary::read(&args.run)?.status, Status::Live { .. });
    let mut session = if live {
        Session::new(run.live_debugger(), Some(Attachment::new(args.run)?))
    } else {
        Session::new(choice::timeline(&run, args.attempt)?.debugger()?, None)
    };
    let (prompt, mut lines) = (io::stdin().is_terminal(), io::stdin().lines());
    if prompt {
        output::note(if live { "live" } else { "replay" }, "`help` lists the commands, and `quit` leaves");
        answer(&mut session, "status", args.json)?;
    }
    for number in 1u64.. {
        if prompt {
            let _ = write!(io::stderr(), "(lastgood) ");
        }
        let Some(line) = lines.next() else { break };
        let line = line.with_context(|| format!("cannot read line {number}, which must be UTF-8"))?;
        match answer(&mut session, &line, args.json) {
            Ok(true) => output::warnings(&run),
            Ok(false) => break,
            Err(error) if prompt => output::note("error", format_args!("{error:#}")),
            Err(error) => return Err(error.context(format!("line {number}"))),
        }
    }
    Ok(Outcome::fine_if(!session.saw_hit))
}

/// Executes one line of input, and returns whether to read another.
fn answer(session: &mut Session, line: &str, json: bool) -> Result<bool> {
    let Some(line) = Line::read(line)? else { return Ok(true) };
    match session.obey(line)? {
        Some(answer) if json => output::print(answer.json),
        Some(answer) => output::print(answer.text),
        None => Ok(false),
    }
}
