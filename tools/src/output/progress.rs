//! A progress bar on standard error.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use lastgood::Run;

use super::text;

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

/// Shows what `run` moves to or from its mirror while `work` goes on. A log file gets a line now and then, and no bar.
pub fn with_transfer_progress<T>(run: &Run, label: &'static str, work: impl FnOnce() -> T) -> T {
    const FIRST_LINE: Duration = Duration::from_secs(2);
    const BETWEEN_LINES: Duration = Duration::from_secs(10);
    let ((before, _), (working, ended)) = (run.transferred(), channel::<()>());
    let show = move || {
        let (progress, mut next_line) = (Progress::new(label), FIRST_LINE);
        while ended.recv_timeout(DELAY / 2) == Err(RecvTimeoutError::Timeout) {
            let (moved, left @ 1..) = run.transferred() else { continue };
            let (done, elapsed) = (moved - before, progress.started.elapsed());
            progress.set(done, done + left);
            if progress.bar.is_hidden() && elapsed >= next_line {
                super::note("lastgood", format_args!("{label}, {} of {}", text::bytes(done), text::bytes(done + left)));
                next_line = elapsed + BETWEEN_LINES;
            }
        }
    };
    std::thread::scope(|scope| {
        // Without a thread there is only no bar.
        let _ = std::thread::Builder::new().spawn_scoped(scope, show);
        let _working = working;
        work()
    })
}
