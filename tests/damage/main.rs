//! What a run promises about damaged files and full disks.

mod flips;
#[cfg(target_os = "linux")]
mod mounts;
mod repair;
mod support;
mod verify;
