"""What a commit and a resume do to the process: its cycle collector, and the generators of its GPUs."""

import gc
import os

import pytest
import torch

import lastgood


class Forking:
    """As a loader that starts its workers when it is asked for its state."""

    def state_dict(self):
        if not (child := os.fork()):
            os._exit(gc.isenabled())
        return {"collects": bool(os.waitpid(child, 0)[1])}

    def load_state_dict(self, state):
        self.loaded = state


@pytest.mark.parametrize("collects", [False, True])
def test_the_collector_is_left_as_it_was_here_and_in_a_forked_child(run, collects):
    (gc.enable if collects else gc.disable)()
    try:
        run.commit(1, state := {"loader": Forking()})
        run.resume(state)
        with pytest.raises(lastgood.UnsupportedValueError):
            run.commit(2, {"bad": object()})
        assert gc.isenabled() == state["loader"].loaded["collects"] == collects
    finally:
        gc.enable()


@pytest.mark.parametrize(("now", "expected"), [(1, [10, 11, 12]), (0, [11, 10, 12]), (0, [11]), (3, [10, 0, 12, 11])])
def test_the_current_gpu_gets_the_generator_of_the_one_that_was_current(run, monkeypatch, now, expected):
    def pretend(current, seeds):
        """Generators on the CPU stand in for those of the GPUs."""
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        answers = {"is_initialized": True, "is_available": True, "init": None, "device_count": 0}
        for name, answer in (answers | {"current_device": current}).items():
            monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
        monkeypatch.setattr(torch.cuda, "default_generators", generators)
        return generators

    pretend(1, [10, 11, 12])
    run.commit(1, {})
    generators = pretend(now, [0] * len(expected))
    run.resume({})
    assert [generator.initial_seed() for generator in generators] == expected
