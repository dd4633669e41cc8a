//! The caller's progress callback.

use std::fmt;

/// Is told how much is done, of how much. The default tells no one.
#[derive(Clone, Copy)]
pub(crate) struct Progress<'a>(pub &'a (dyn Fn(u64, u64) + Sync));

impl Progress<'_> {
    pub fn tell(self, done: u64, total: u64) {
        (self.0)(done, total);
    }
}

impl Default for Progress<'_> {
    fn default() -> Self {
        Progress(&|_, _| {})
    }
}

impl fmt::Debug for Progress<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
