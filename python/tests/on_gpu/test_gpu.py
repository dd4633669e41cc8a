"""What must hold on a GPU. Where there is none, the same checks run on the CPU, which proves only the checks."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import lastgood

pytestmark = pytest.mark.slow

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"
JOB = Path(__file__).with_name("gpu_job.py")


def python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables)


def train(path, *options, device=DEVICE):
    return python(JOB, path, f"--device={device}", *options).returncode


def are_equal(*runs):
    return python("-m", "lastgood", "diff", *runs).returncode == 0


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    path = tmp_path_factory.mktemp("calm")
    assert train(path) == 0
    return path


def test_a_killed_job_ends_with_the_same_bits(calm, tmp_path):
    assert [train(tmp_path, "--kill-at=14"), train(tmp_path)] == [-signal.SIGKILL, 0]
    assert are_equal(calm, tmp_path)


def test_a_job_in_a_process_group_does_too(calm, tmp_path):
    assert train(tmp_path / "run", "--kill-at=14", f"--group={tmp_path}/first") == -signal.SIGKILL
    assert train(tmp_path / "run", f"--group={tmp_path}/second") == 0
    assert are_equal(calm, tmp_path / "run")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_a_job_goes_on_on_another_gpu(calm, tmp_path):
    assert [train(tmp_path, "--kill-at=14", device="cuda:1"), train(tmp_path)] == [-signal.SIGKILL, 0]
    with lastgood.open(calm, readonly=True) as first, lastgood.open(tmp_path, readonly=True) as second:
        assert first.scalars("loss")[1].tolist() == second.scalars("loss")[1].tolist()


def test_watched_statistics_are_those_of_the_weights(calm):
    with lastgood.open(calm, readonly=True) as run:
        weights, stats = run.load(20, key="model")["0.weight"].double(), run.recorded("0.weight", 20).stats
    assert (stats.min, stats.max) == (weights.min(), weights.max()) and stats.mean == pytest.approx(weights.mean())


def test_a_nan_is_traced_to_its_line(tmp_path):
    assert train(tmp_path / "run", "--nan-at=11") == 0
    job = sys.executable, JOB, tmp_path / "run", f"--device={DEVICE}", "--nan-at=11"
    report = json.loads(python("-m", "lastgood", "rerun", job[2], "--step=11", "--trace", "--json", "--", *job).stdout)
    assert report["repeated"] and report["first_bad_op"]["op"] == "aten.sqrt"
    assert "args.nan_at" in report["first_bad_op"]["code"]


@pytest.mark.timeout(3600)
def test_a_state_that_fills_most_of_the_card_needs_no_room_beside_it(tmp_path):
    size = int(0.85 * torch.cuda.mem_get_info()[0]) if DEVICE != "cpu" else 32 << 20
    # Transposed, so that on the CPU too they go through a staging buffer.
    state = {number: torch.empty(size >> 18, 1024, device=DEVICE).T for number in range(64)}

    def sums():
        return [int(tensor.view(torch.int32).sum()) for tensor in state.values()]

    with lastgood.open(tmp_path, keep_last=1) as run:
        for step, commit in enumerate([run.commit, run.commit_async]):
            for tensor in state.values():
                tensor.normal_()
            expected = sums()
            commit(step, state)
            for tensor in state.values():
                tensor.zero_()
            assert run.resume(state) == step and sums() == expected
    state.clear()
    torch.cuda.empty_cache()


def test_a_killed_jax_job_ends_with_the_same_bits(tmp_path):
    def train(name, *options):
        job, flags = JOB.parents[1] / "with_jax" / "job.py", "--xla_gpu_deterministic_ops=true"
        devices = {"JAX_PLATFORMS": DEVICE.partition(":")[0], "CUDA_VISIBLE_DEVICES": "0"}
        return python(job, tmp_path / name, *options, XLA_FLAGS=flags, **devices).returncode

    assert [train("calm"), train("killed", "--kill-at=14"), train("killed")] == [0, -signal.SIGKILL, 0]
    assert are_equal(tmp_path / "calm", tmp_path / "killed")
