"""DeepSpeed's ZeRO, on two processes. `make test-deepspeed` installs it."""

import importlib.util

import pytest

torch = pytest.importorskip("torch")
if not importlib.util.find_spec("deepspeed"):
    pytest.skip("DeepSpeed is not installed; run `make test-deepspeed`", allow_module_level=True)

import rank_jobs  # noqa: E402
from test_ranks import KILLED, assert_equal, launch  # noqa: E402

import lastgood  # noqa: E402
from lastgood.torch import Loader  # noqa: E402


def train(path, stage, half, kill_at=None):
    """Before the kill, it also goes back to a checkpoint in the same process."""
    import deepspeed

    model = rank_jobs.network(torch.nn.LayerNorm if half else torch.nn.BatchNorm1d)
    model[0].bias.requires_grad_(False)
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 2,
        "bf16": {"enabled": half},
        "scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": 0.05, "warmup_num_steps": 8}},
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000, "stage3_param_persistence_threshold": 6},
    }
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    state = {"engine": engine, "loader": Loader(rank_jobs.Noisy(), 4, drop_last=True)}
    torch.manual_seed(1 + engine.global_rank)
    with lastgood.open(path) as run:
        for last in [4, 9] if kill_at else [9]:
            for step in range(run.resume(state) + 1, last + 1):
                for _ in range(2):
                    loss = engine(next(state["loader"]).to(torch.bfloat16 if half else torch.float32)).square().mean()
                    engine.backward(loss)
                    engine.step()
                run.log(step, {"loss": loss})
                if step % 3 == 0:
                    run.commit(step, state)
                if step == kill_at:
                    rank_jobs.die(1)
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        return {name: weight.clone() for name, weight in model.state_dict().items()}, engine.global_steps


@pytest.mark.parametrize(("stage", "half"), [(1, False), (2, True), (3, False), (3, True)])
def test_a_killed_job_ends_with_the_same_bits(tmp_path, stage, half):
    expected = launch(2, train, tmp_path / "calm", stage, half)
    assert launch(2, train, tmp_path / "killed", stage, half, 7)[1] == KILLED
    assert_equal(launch(2, train, tmp_path / "killed", stage, half), expected)
    with lastgood.open(tmp_path / "killed", readonly=True) as run:
        assert [attempt.resumed_from for attempt in run.attempts()][-2:] == [3, 6]


def test_another_number_of_ranks_is_refused(tmp_path):
    launch(2, train, tmp_path, 2, False)
    assert "on 2 ranks" in (error := launch(1, train, tmp_path, 2, False)[0]) and error.startswith("MismatchError")
