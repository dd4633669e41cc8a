//! The run's folder on a local file system.

pub(super) mod dir;
pub(super) mod format_file;
#[cfg(test)]
mod hooked;
pub(super) mod lock;
pub(super) mod process;
pub(super) mod remote;
pub(super) mod seam;
