"""Training scripts in processes of their own."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

import lastgood

TRAINER = Path(__file__).with_name("resume_trainer.py")


class Job:
    """A script in a process group of its own."""

    def __init__(self, errors, *command):
        self.errors = errors
        with errors.open("w") as stderr:
            self.process = subprocess.Popen(
                [sys.executable, *map(str, command)],
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                start_new_session=True,
            )

    def line(self, prefix):
        for line in self.process.stdout:
            if line.startswith(prefix):
                return line.removeprefix(prefix).strip()
        pytest.fail(f"the job ended without printing {prefix!r}:\n{self.errors.read_text()}")

    def kill(self):
        # Its workers are left running: they must not keep the next start out of the run.
        self.process.kill()
        assert self.process.wait() == -signal.SIGKILL

    def finish(self):
        assert self.process.wait(120) == 0, self.errors.read_text()
        return [line for line in self.errors.read_text().splitlines() if "RunWarning" in line]


def history(path):
    with lastgood.open(path, readonly=True) as run:
        return {name: list(zip(*(a.tolist() for a in run.scalars(name)), strict=True)) for name in run.scalar_names()}
