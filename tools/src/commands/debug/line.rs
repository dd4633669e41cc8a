//! The commands of the debugger's prompt.

use anyhow::{Context, Result, bail};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use crate::output::tensor::ViewArgs;

#[derive(Parser)]
#[command(multicall = true, help_template = "{subcommands}")]
pub enum Line {
    /// run [N|-1] or run to NODE: run N steps (1 by default), without end, or to a node; a hit stops it
    Run {
        #[arg(allow_negative_numbers = true, num_args = 0..=2, value_name = "N|to NODE")]
        goal: Vec<String>,
    },
    /// Stop a running trainer at the end of its step
    Pause,
    /// watch CONDITION[@NODE,..] or watch recommended: set watchpoints
    Watch {
        #[arg(required = true, allow_hyphen_values = true)]
        condition: Vec<String>,
    },
    /// update ID CONDITION[@NODE,..]: replace a watchpoint
    Update {
        id: u64,
        #[arg(required = true, allow_hyphen_values = true)]
        condition: Vec<String>,
    },
    /// unwatch [ID]: delete one watchpoint, or all
    Unwatch { id: Option<u64> },
    /// List the watchpoints
    Watchpoints,
    /// Judge this step again, after a change of watchpoints
    Recheck,
    /// List this step's hits
    Hits,
    /// List this step's tensors
    Tensors,
    /// view NAME [SLICE] [--previous]: show a tensor
    View(View),
    /// reset STEP: move a replay to a step
    Reset { step: u64 },
    /// Ask the trainer to stop for good
    Terminate,
    /// Show the state and the step
    Status,
    /// Leave; a live trainer runs on
    #[command(alias = "exit")]
    Quit,
    #[command(skip)]
    Help(String),
}

#[derive(clap::Args)]
pub struct View {
    /// The tensor's name
    pub name: String,
    /// Show it as it was a recorded step earlier
    #[arg(long)]
    pub previous: bool,
    /// Which of the node's outputs
    #[arg(long, default_value_t = 0)]
    pub slot: u32,
    /// Which rank's tensor
    #[arg(long, default_value_t = 0)]
    pub rank: u32,
    #[command(flatten)]
    pub options: ViewArgs,
}

impl Line {
    /// Parses a line. A blank one, or a comment, gives `None`.
    pub fn read(text: &str) -> Result<Option<Self>> {
        let mut words = shlex::split(text.trim_start_matches('\u{feff}').trim()).context("a quote is not closed")?;
        let Some(name) = words.first().cloned() else { return Ok(None) };
        if name == "view" {
            join_slice(&mut words);
        }
        if name != "help" && Line::command().find_subcommand(&name).is_none() {
            let known: Vec<_> = Line::command().get_subcommands().map(|it| it.get_name().to_owned()).collect();
            bail!("there is no command {name}; choose from {}, help", known.join(", "));
        }
        match Line::try_parse_from(words) {
            Ok(line) => Ok(Some(line)),
            Err(help) if help.kind() == ErrorKind::DisplayHelp => {
                Ok(Some(Line::Help(help.to_string().trim_end().into())))
            }
            Err(error) => {
                let message = error.to_string();
                let cause = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
                bail!("{}; see `help {name}`", cause.split_whitespace().collect::<Vec<_>>().join(" "))
            }
        }
    }
}

/// Turns a slice in brackets into a single option, so that `[0, 1:3]` needs no quotes.
fn join_slice(words: &mut Vec<String>) {
    let Some(start) = (2..words.len()).find(|&index| words[index].starts_with('[')) else { return };
    let end = (start..words.len()).find(|&index| words[index].ends_with(']')).unwrap_or(words.len() - 1);
    let option = if words[start - 1] == "--slice" { "" } else { "--slice=" };
    let slice = format!("{option}{}", words[start..=end].join(" "));
    words.splice(start..=end, [slice]);
}
