//! Runs one of this binary's ignored tests in a process of its own.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

const PATH: &str = "LASTGOOD_TEST_LIFECYCLE_PATH";

/// The path that [`Process::start`] was given, in the process that it started.
pub fn given_path() -> Option<PathBuf> {
    std::env::var_os(PATH).map(PathBuf::from)
}

pub struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
    /// Stays open past a kill, until this is dropped.
    pub input: ChildStdin,
}

impl Process {
    pub fn start(test: &str, path: &Path) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", test, "--ignored", "--nocapture"]).env(PATH, path);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Process { output: BufReader::new(child.stdout.take().unwrap()), input: child.stdin.take().unwrap(), child }
    }

    /// Waits for a line that ends in `word`.
    pub fn wait_for(&mut self, word: &str) {
        assert!((&mut self.output).lines().any(|line| line.unwrap().ends_with(word)), "it ended before {word:?}");
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        assert_eq!(self.child.wait().unwrap().signal(), Some(9), "it ended by itself");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
