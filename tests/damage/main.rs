//! What a run promises about damaged files and full disks.

mod flips;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod no_locks;
mod repair;
mod support;
mod verify;
