//! One module for each command, with its arguments and its handler.

mod amend;
mod completions;
mod debug;
mod diff;
mod events;
mod export;
mod fork;
mod format;
mod gc;
mod import;
mod ls;
mod media;
mod migrate;
mod place;
mod repair;
mod replay;
mod rerun;
mod scalars;
mod show;
mod tensor;
mod transfer;
mod ui;
mod verify;

use std::time::Duration;

use anyhow::Result;

/// How long `--follow` waits before it polls again.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(crate::demo::Args),
    Ls(ls::Args),
    Show(show::Args),
    Ui(ui::Args),
    Scalars(scalars::Args),
    Media(media::Args),
    Events(events::Args),
    Replay(replay::Args),
    Rerun(rerun::Args),
    Debug(debug::Args),
    Dismiss(amend::Dismiss),
    Unwatch(amend::Unwatch),
    Tensor(tensor::Args),
    Diff(diff::Args),
    Fork(fork::Args),
    Push(transfer::Push),
    Pull(transfer::Pull),
    Gc(gc::Args),
    Verify(verify::Args),
    Repair(repair::Args),
    Migrate(migrate::Args),
    Import(import::Args),
    Export(export::Args),
    Place(place::Args),
    Completions(completions::Args),
}

/// How a command ended, if not with an error.
pub enum Outcome {
    Fine,
    /// It found damage, a hit or a difference.
    Finding,
}

impl Outcome {
    fn fine_if(fine: bool) -> Self {
        if fine { Outcome::Fine } else { Outcome::Finding }
    }
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Command::Demo(args) => crate::demo::run(args).map(Outcome::fine_if),
            Command::Ls(args) => ls::run(args),
            Command::Show(args) => show::run(args),
            Command::Ui(args) => ui::run(args),
            Command::Scalars(args) => scalars::run(args),
            Command::Media(args) => media::run(args),
            Command::Events(args) => events::run(args),
            Command::Replay(args) => replay::run(args),
            Command::Rerun(args) => rerun::run(args),
            Command::Debug(args) => debug::run(args),
            Command::Dismiss(args) => amend::dismiss(args),
            Command::Unwatch(args) => amend::unwatch(args),
            Command::Tensor(args) => tensor::run(args),
            Command::Diff(args) => diff::run(args),
            Command::Fork(args) => fork::run(args),
            Command::Push(args) => transfer::push(args),
            Command::Pull(args) => transfer::pull(args),
            Command::Gc(args) => gc::run(args),
            Command::Verify(args) => verify::run(args),
            Command::Repair(args) => repair::run(args),
            Command::Migrate(args) => migrate::run(args),
            Command::Import(args) => import::run(args),
            Command::Export(args) => export::run(args),
            Command::Place(args) => place::run(args),
            Command::Completions(args) => completions::run(args),
        }
    }
}
