//! `lastgood ui`

use std::io::ErrorKind;
use std::net::TcpListener;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::Outcome;
use crate::ui::Viewer;

const PORTS: RangeInclusive<u16> = 6116..=6215;

/// See the runs under a folder, and debug them, in a browser
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastgood ui runs")]
pub struct Args {
    /// A run, or the folder or URL to search for runs, at any depth
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The port; 0 takes any. By default it is the first free one from 6116
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The address to listen on. There is no login, so anyone who can reach it sees the runs
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1")]
    host: String,
    /// Let the page pause, step and stop live trainers
    #[arg(long)]
    allow_control: bool,
    /// Print the address as one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    if args.allow_control && crate::location::is_url(&args.dir) {
        bail!("a trainer cannot be steered through its bucket; leave out --allow-control, or run this on its machine");
    }
    let viewer = Viewer::new(&args.dir, args.allow_control)?;
    let host = args.host.trim_start_matches('[').trim_end_matches(']');
    viewer.serve(listen(host, args.port)?, host, args.json)?;
    Ok(Outcome::Fine)
}

fn listen(host: &str, port: Option<u16>) -> Result<TcpListener> {
    for port in port.map_or(PORTS, |port| port..=port) {
        match TcpListener::bind((host, port)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            outcome => return outcome.with_context(|| format!("cannot listen on {host}, port {port}")),
        }
    }
    match port {
        Some(port) => bail!("port {port} is in use; give another, or leave out --port to take a free one"),
        None => bail!("ports {} to {} are in use; give --port 0 to take any", PORTS.start(), PORTS.end()),
    }
}
