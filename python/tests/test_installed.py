"""The wheel, installed in an empty environment away from the checkout, as a new user gets it."""

import json
import os
import subprocess
import sys
import tarfile
import urllib.request
from pathlib import Path

import pytest

pytest.importorskip("maturin")
# Cargo may be building something else, and then the wheel waits for its lock.
pytestmark = pytest.mark.timeout(1200)

ROOT = Path(__file__).parents[2]
JOB = """
import os, sys
import numpy as np
import lastgood

state = {"weights": np.zeros(4), "noise": np.random.default_rng(0)}
with lastgood.open(sys.argv[1]) as run:
    for step in range(run.resume(state) + 1, 31):
        state["weights"] += state["noise"].normal(size=4)
        run.log(step, {"sum": state["weights"].sum()})
        if str(step) in sys.argv[2:]:
            os.kill(os.getpid(), 9)
        if step % 10 == 0:
            run.commit(step, state)
assert "torch" not in sys.modules and lastgood.__file__.startswith(sys.prefix)
"""


def maturin(*arguments):
    subprocess.run([sys.executable, "-m", "maturin", *map(str, arguments)], cwd=ROOT, check=True)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The environment's bin folder. Outside `make wheel`, it gets the build that `make develop` has compiled."""
    folder = tmp_path_factory.mktemp("installed")
    if (wheels := Path(os.environ.get("LASTGOOD_WHEELS", folder))) == folder:
        maturin("build", "--locked", "--quiet", "--out", folder)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", *wheels.glob("*.whl")], check=True)
    return folder / "env/bin"


def test_a_killed_job_resumes_and_the_command_agrees(programs, tmp_path):
    def call(program, *arguments):
        return subprocess.run([programs / program, *arguments], cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    starts = [["calm"], ["killed", "17"], ["killed"]]
    assert [call("python", "-c", JOB, *start).returncode for start in starts] == [0, -9, 0]
    assert call("lastgood", "diff", "calm", "killed").returncode == 0
    assert json.loads(call("lastgood", "show", "killed", "--json").stdout)["attempts"][-1]["resumed_from"] == 10
    assert call("lastgood", "export", "killed", "weights.safetensors").returncode == 0
    (package,) = programs.parent.glob("lib/*/site-packages/lastgood")
    assert {"py.typed", "_native.pyi"} <= set(os.listdir(package))


def test_the_demo_needs_no_other_program(programs, tmp_path):
    alone = {"PATH": str(programs)}
    demo = subprocess.run(["lastgood", "demo"], cwd=tmp_path, env=alone, stdout=subprocess.PIPE, text=True)
    assert demo.returncode == 0 and "Identical after" in demo.stdout


def test_the_wheel_has_the_viewers_page(programs, tmp_path):
    with subprocess.Popen([programs / "lastgood", "ui", tmp_path, "--port=0"], stdout=subprocess.PIPE, text=True) as ui:
        try:
            url = next(word for line in ui.stdout for word in line.split() if word.startswith("http://127.0.0.1"))
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"uplot" in direct.open(url + "app.js").read()
        finally:
            ui.kill()


def test_the_source_archive_has_what_a_build_needs(tmp_path):
    maturin("sdist", "--out", tmp_path)
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    needed = {"Cargo.lock", "LICENSE", "migrations/mod.rs", "tools/build.rs", "tools/page/package-lock.json"}
    assert needed <= names
    assert not any("node_modules" in name for name in names)
