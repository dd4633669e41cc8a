"""Real jobs, really killed, must end with the bits of a job that was left alone."""

import os
import signal
from pathlib import Path

import pytest
from jobs import TRAINER, history

import lastgood

pytest.importorskip("torch")

DIGITS = Path(__file__).parents[2] / "examples" / "digits.py"


@pytest.mark.kills
def test_a_job_ends_the_same_wherever_it_is_killed(start, tmp_path):
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    reference = start(TRAINER, calm)

    # Each start dies in a batch, and leaves a checkpoint of a step. An epoch is 12 batches, and a step is 2.
    kills = [
        (7, 2),  # mid-epoch, with half a gradient accumulated
        (12, 4),  # on the last batch, and for the second time in this epoch
        (15, 6),  # with the checkpoint on the boundary between two epochs
    ]
    committed = 0
    for batch, step in kills:
        job = start(TRAINER, killed, "--wait-at", batch)
        assert job.line("resumed") == str(committed)
        job.line("waiting")
        job.kill()
        committed = step

    # The workers get the signal too, and step 11 still needs its second batch from them.
    job = start(TRAINER, killed, "--wait-at", 21)
    assert job.line("resumed") == str(committed)
    job.line("waiting")
    os.killpg(job.process.pid, signal.SIGTERM)
    assert job.finish() == []

    job = start(TRAINER, killed)
    assert job.line("resumed") == "11"
    assert job.line("weights:") == reference.line("weights:")
    assert job.finish() == reference.finish() == []
    expected = history(calm)
    assert [step for step, _ in expected["loss"]] == list(range(1, 21))
    assert history(killed) == expected
    with lastgood.open(killed, readonly=True) as run:
        assert [attempt.difference for attempt in run.attempts()] == [None] * 5
        assert [attempt.repeated for attempt in run.attempts()] == [0, 3, 3, 3, 0]


def test_a_loop_that_forgets_its_loader_is_warned_once(start, tmp_path):
    path = tmp_path / "run"
    job = start(TRAINER, path, "--forget-loader", "--wait-at", 7)
    job.line("waiting")
    job.kill()
    before = dict(history(path)["loss"])[3]

    (warning,) = start(TRAINER, path, "--forget-loader").finish()
    now = dict(history(path)["loss"])[3]
    assert now != before
    for part in ("step 3", "loss", str(before), str(now), "data loader", TRAINER.name):
        assert part in warning
    with lastgood.open(path, readonly=True) as run:
        assert run.attempts()[-1].difference == lastgood.Difference(step=3, name="loss", rank=0, before=before, now=now)


@pytest.mark.slow
def test_the_digits_example_survives_kills(start, tmp_path):
    pytest.importorskip("sklearn")
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    reference = start(DIGITS, calm, "--steps", 1000)
    for _ in range(2):
        job = start(DIGITS, killed, "--steps", 1000)
        # The second commit has waited for the first, and is itself under way.
        job.line("step")
        job.line("step")
        job.kill()

    job = start(DIGITS, killed, "--steps", 1000)
    assert 200 <= int(job.line("resumed from step")) < 1000
    assert float(job.line("held-out accuracy:").rstrip("%")) > 85
    assert job.line("weights:") == reference.line("weights:")
    assert job.finish() == reference.finish() == []
    assert history(killed) == history(calm)
