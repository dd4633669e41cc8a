"""Every kind of sampler and stream, through real kills, with and without workers, on one rank and on two."""

import data_sources
import pytest
from data_sources import SAMPLES, SOURCES, index_of, job
from test_ranks import KILLED, launch


@pytest.mark.parametrize(
    ("workers", "ranks"), [(0, 1), (2, 2), *(pytest.param(*it, marks=pytest.mark.slow) for it in [(0, 2), (2, 1)])]
)
@pytest.mark.parametrize("name", SOURCES)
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
