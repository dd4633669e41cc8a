"""The examples that the docs walk through. Those of the first release are in test_release.py."""

import subprocess
import sys
import time

import pytest

import lastgood

pytestmark = pytest.mark.slow


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


@pytest.mark.example("nan.py")
def test_the_nan_is_traced_to_its_line_and_sample_and_the_guard_gets_past_it(example, tmp_path):
    script, run = example, tmp_path / "nan"
    assert python(script, run) == "loss nan\n"
    report = python("-m", "lastgood", "rerun", run, "--trace", "--", sys.executable, script, run)
    assert "nan.py:17: return centred /" in report and "Samples: 1234\n" in report
    assert float(python(script, tmp_path / "guarded", "--guard").split()[1]) < 1


@pytest.mark.example("pretrain.py")
def test_pretraining_on_a_stream_ends_the_same_after_a_kill(example, start, tmp_path):
    command = example, "--steps=150"
    job = start(*command, tmp_path / "killed")
    while not any(it["checkpoint"] for it in lastgood.runs(tmp_path)):
        assert job.process.poll() is None
        time.sleep(0.05)
    job.kill()
    assert python(*command, tmp_path / "killed") == python(*command, tmp_path / "calm")


@pytest.mark.example("images.py")
def test_the_sweep_logs_its_media(example, tmp_path):
    python(example, tmp_path, "--steps=100")
    assert len(lastgood.runs(tmp_path)) == 6
    with lastgood.open(tmp_path / "lr0.003-seed0", readonly=True) as run:
        for name in ("eval/digits", "eval/errors", "weights"):
            assert [step for step, _ in run.media(name)] == [50, 100]
