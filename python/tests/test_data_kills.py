"""Every kind of sampler and stream, through real kills, with and without workers, on one rank and on two."""

import itertools

import data_sources
import pytest
from data_sources import SAMPLES, SOURCES, index_of, job
from test_ranks import KILLED, launch


def cases():
    """`make test` has every source in a single process, and a sampler and two streams in many."""
    for name, workers, ranks in itertools.product(SOURCES, (0, 2), (1, 2)):
        is_quick = (workers, ranks) == (0, 1) or (workers == ranks and name in ("distributed", "divided", "generator"))
        yield pytest.param(name, workers, ranks, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "workers", "ranks"), list(cases()))
def test_a_killed_job_gets_the_same_batches(tmp_path, name, workers, ranks):
    until = 80 // ranks
    calm = launch(ranks, job, name, tmp_path, "calm", workers, until)
    edge = sum(epoch == 0 for epoch, _ in calm[0]) if name != "endless" else 20
    for step in (2, 5, 7, edge, edge + 3):
        assert launch(ranks, job, name, tmp_path, "killed", workers, until, step) == [KILLED] * ranks
    assert launch(ranks, job, name, tmp_path, "killed", workers, until) == calm

    for epoch in [0] if name == "endless" else [0, 1]:
        seen = sorted(index_of(it) for rank in calm for own, batch in rank if own == epoch for it in batch[:-1])
        if name == "endless":
            assert seen == list(range(240))
        elif ranks == 2 and name in ("distributed", "buckets"):
            # An odd number of samples, or of whole batches, cannot be shared.
            assert set(seen) == set(range(SAMPLES)) and len(seen) <= SAMPLES + 2
        else:
            assert seen == list(range(SAMPLES))


def test_another_number_of_ranks_goes_on_exactly_or_says_why_not(tmp_path):
    for name in ("saved", "divided", "distributed"):
        launch(2, job, name, tmp_path, name, 0, 3)
        ((warnings, rest),) = launch(1, data_sources.rest_of_epoch, name, tmp_path)
        assert any("may be repeated or skipped" in it for it in warnings) == (name != "saved")
        assert len(set(rest)) == SAMPLES - 18
