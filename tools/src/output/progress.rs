//! A progress bar on standard error.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

/// Work that ends sooner than this shows no bar.
const DELAY: Duration = Duration::from_millis(200);

/// A bar that counts bytes. It shows only on a terminal, and is cleared when it is dropped.
pub struct Progress {
    bar: ProgressBar,
    started: Instant,
}

impl Progress {
    /// A bar with a label such as `verifying`.
    pub fn new(label: &'static str) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left");
        let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Progress { bar: bar.with_message(label), started: Instant::now() }
    }

    /// Updates the number of bytes done, and the total.
    pub fn set(&self, done: u64, total: u64) {
        if self.started.elapsed() >= DELAY {
            self.bar.set_length(total.max(done));
            self.bar.set_position(done);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
