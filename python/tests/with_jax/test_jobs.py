"""JAX jobs in processes of their own, with real kills."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import s3_server

import lastgood

JOB = Path(__file__).with_name("job.py")
ROOT = Path(__file__).parents[3]


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "lastgood", *map(str, arguments)], capture_output=True, text=True)


def test_a_killed_job_on_four_devices_ends_with_the_same_bits(tmp_path, start):
    _, expected = start(JOB, tmp_path / "calm").line("result").split()
    assert start(JOB, tmp_path / "killed", "--kill-at=14").process.wait(120) == -signal.SIGKILL
    assert start(JOB, tmp_path / "killed").line("result") == f"12 {expected}"
    assert command("diff", tmp_path / "calm", tmp_path / "killed").returncode == 0


def test_two_processes_with_a_folder_each_lose_one_and_end_with_the_same_bits(tmp_path, start, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")

    def both(name, *options):
        shared = f"--mirror=file://{tmp_path / name}", f"--coordinator=127.0.0.1:{s3_server.free_ports(1)[0]}"
        return [start(JOB, tmp_path / f"{name}-{it}", *shared, f"--process={it}", *options) for it in range(2)]

    def results(jobs):
        lines = [job.line("result") for job in jobs]
        assert [job.finish() for job in jobs] == [[], []]
        return lines

    expected = results(both("calm"))[0].split()[1]
    assert all(job.process.wait(120) for job in both("killed", "--kill-at=14"))
    shutil.rmtree(tmp_path / "killed-1")
    assert results(both("killed")) == [f"12 {expected}"] * 2
    assert command("diff", f"file://{tmp_path}/calm", f"file://{tmp_path}/killed").returncode == 0
    with lastgood.open(f"file://{tmp_path}/killed", readonly=True) as run:
        assert run.load(key="train/params/w").shape == (8, 4) and len(run.scalars("loss", rank=1)[0]) == 20


@pytest.mark.slow
def test_a_step_is_recomputed_and_the_report_says_that_it_was_not_traced(tmp_path, start):
    job = JOB, tmp_path / "run", "--nan-at=8"
    start(*job).finish()
    report = json.loads(command("rerun", tmp_path / "run", "--trace", "--json", "--", sys.executable, *job).stdout)
    assert [report[key] for key in ("step", "repeated", "resumable", "watched")] == [8, True, True, False]
    said = command("rerun", tmp_path / "run", "--trace", "--step=5", "--", sys.executable, *job).stdout
    assert "cannot be watched or traced" in said and "No operator" not in said


@pytest.mark.example("jax_flax.py")
@pytest.mark.slow
def test_the_example_goes_on_with_another_number_of_devices(example, tmp_path):
    for devices, steps in (4, 100), (2, 200):
        variables = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
        subprocess.run([sys.executable, example, tmp_path, f"--steps={steps}"], check=True, env=variables)
    with lastgood.open(tmp_path, readonly=True) as run:
        steps, losses = run.scalars("loss")
        assert steps.tolist() == list(range(1, 201)) and losses[-50:].mean() < losses[:50].mean() / 2


def test_importing_lastgood_imports_no_framework():
    check = (
        "import sys, lastgood; assert not {'jax', 'flax', 'grain', 'orbax', 'ml_dtypes', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_manuals_scripts_run_and_run_again(tmp_path):
    script = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "jax.md").read_text(), re.DOTALL))
    subprocess.run([sys.executable, "-c", 2 * script], check=True, cwd=tmp_path)
    with lastgood.open(tmp_path / "runs" / "jax", readonly=True) as run:
        assert run.steps() == [800, 900, 1000] and run.scalars("loss")[1][-1] < 0.01
