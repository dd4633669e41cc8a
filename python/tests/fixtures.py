"""Writes the stored runs in tests/fixtures."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import lastgood


def hide_the_machine():
    """A fixture must not hold this machine's name and paths."""
    os.environ["LASTGOOD_MACHINE"] = "0"


def copy_run(run, target):
    """sled's files are large, and no part of the format. `target` must not exist: a fixture is never rewritten."""
    shutil.copytree(run, target, ignore=lambda at, names: set(names) - {"head"} if Path(at).name == "db" else ())


@contextmanager
def new_fixture(target, **options):
    """Give an empty run, which is copied to `target` once it is closed."""
    hide_the_machine()
    with tempfile.TemporaryDirectory() as scratch:
        with lastgood.open(scratch, **options) as run:
            yield run
        copy_run(scratch, target)
