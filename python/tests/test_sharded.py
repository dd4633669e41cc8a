"""FSDP2 under the Hugging Face trainer, Accelerate and Lightning."""

import shutil

import pytest

import lastgood

torch = pytest.importorskip("torch")

import sharded_jobs  # noqa: E402
from test_ranks import KILLED, assert_equal, launch  # noqa: E402

JOBS = [
    "under_transformers",
    *(pytest.param(it, marks=pytest.mark.slow) for it in ("under_accelerate", "under_lightning")),
]


@pytest.mark.parametrize("name", JOBS)
def test_a_killed_job_ends_with_the_same_bits_and_its_shards_fit_another_number_of_ranks(tmp_path, name):
    job = getattr(sharded_jobs, name)
    (fresh, expected), _ = launch(2, job, tmp_path / "calm")
    assert launch(2, job, tmp_path / "killed", 5)[1] == KILLED
    shutil.copytree(tmp_path / "killed", tmp_path / "resized")
    (resumed, last), _ = launch(2, job, tmp_path / "killed")
    assert len(resumed) == 2 * len(fresh)
    assert_equal(last, expected)
    for first, _ in launch(3, sharded_jobs.resized, job, tmp_path / "resized"):
        assert_equal(first, resumed)
    if name != "under_accelerate":
        (_, last), _ = launch(2, sharded_jobs.rolled_back, job, tmp_path / "guarded")
        assert_equal(last, expected)
        with lastgood.open(tmp_path / "guarded" / "run", readonly=True) as run:
            assert [it.step for it in run.rollbacks()] == [5]
