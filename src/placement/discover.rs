//! Finds this computer's sockets and cores.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::{Level, Universe};
use crate::Result;

pub(super) fn host_name() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    if name.is_empty() { "localhost".into() } else { name }
}

impl Universe {
    /// This computer, under its host name, with parts named like `host/socket0` and `host/socket0/core3`.
    ///
    /// Where there is no sysfs, it has one socket with a core for each available thread.
    pub fn discover() -> Result<Self> {
        let mut cores = listed_cores(Path::new("/sys/devices/system/cpu"));
        if cores.is_empty() {
            let threads = std::thread::available_parallelism().map_or(1, usize::from);
            cores.extend((0..threads as i64).map(|core| (0, core)));
        }
        let (host, mut universe) = (host_name(), Universe::new());
        universe.add(&host, Level::Computer, &host, None)?;
        for (socket, core) in cores {
            let socket = format!("{host}/socket{socket}");
            if universe.find(&socket).is_none() {
                universe.add(&socket, Level::Socket, &host, Some(&host))?;
            }
            universe.add(&format!("{socket}/core{core}"), Level::Core, &host, Some(&socket))?;
        }
        Ok(universe)
    }
}

/// Pairs of a socket and a core. The threads of one core give one pair, and an offline one gives none.
fn listed_cores(cpus: &Path) -> BTreeSet<(i64, i64)> {
    let core = |cpu: fs::DirEntry| {
        let id = |file| fs::read_to_string(cpu.path().join("topology").join(file)).ok()?.trim().parse::<i64>().ok();
        // Some virtual machines give -1 for the socket.
        Some((id("physical_package_id")?.max(0), id("core_id")?))
    };
    fs::read_dir(cpus).into_iter().flatten().flatten().filter_map(core).collect()
}
