"""Several ranks on one run."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import lastgood

torch = pytest.importorskip("torch")

import rank_jobs  # noqa: E402
from safetensors.torch import load_file  # noqa: E402

KILLED = "killed"


def launch(size, job, *arguments):
    """Return each rank's result, or its exception as text."""
    context = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as name:
        answers = [Path(name, str(rank)) for rank in range(size)]
        ranks = [
            context.Process(target=rank_jobs.main, args=(job, rank, size, Path(name, "store"), answer, arguments))
            for rank, answer in enumerate(answers)
        ]
        try:
            for rank in ranks:
                rank.start()
            for rank in ranks:
                rank.join(120)
            assert {rank.exitcode for rank in ranks} <= {0, -signal.SIGKILL}, "a rank hung or crashed"
        finally:
            for rank in ranks:
                rank.kill()
        return [torch.load(answer) if answer.exists() else KILLED for answer in answers]


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "lastgood", *map(str, arguments)], capture_output=True, text=True)
    return done.returncode, done.stdout


def assert_equal(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


@pytest.mark.kills
def test_ddp_on_three_ranks_resumes_to_the_same_bits(tmp_path):
    """With more than two, a sum depends on the gradient's place in DDP's buckets."""
    expected = launch(3, rank_jobs.replicated, tmp_path / "calm")
    assert launch(3, rank_jobs.replicated, tmp_path / "killed", 5, 2)[2] == KILLED
    resumed = launch(3, rank_jobs.replicated, tmp_path / "killed")
    assert [step for step, _ in resumed] == [3] * 3
    assert_equal([weights for _, weights in resumed], [weights for _, weights in expected])


def test_each_rank_handles_its_share_of_ddps_state_and_replicas_that_differ_are_named(tmp_path):
    assert launch(3, rank_jobs.shares, tmp_path) == [None] * 3


def test_messages_of_any_lengths_pass_through_a_deeper_tree():
    assert launch(4, rank_jobs.talks) == [None] * 4


def test_a_debuggers_watchpoint_reaches_the_other_ranks_at_once(tmp_path):
    first, second = launch(2, rank_jobs.steered, tmp_path)
    assert first == second == [("x", 1)]


@pytest.mark.kills
def test_ddp_resumes_to_the_same_bits_whichever_rank_is_killed(tmp_path):
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    expected = [weights for _, weights in launch(2, rank_jobs.replicated, calm)]
    assert not torch.equal(*(weights["1.running_mean"] for weights in expected))
    assert launch(2, rank_jobs.replicated, killed, 5, 1)[1] == KILLED
    assert launch(2, rank_jobs.replicated, killed, 11, 0)[0] == KILLED
    steps, weights = zip(*launch(2, rank_jobs.replicated, killed), strict=True)
    assert steps == (9, 9)
    assert_equal(list(weights), expected)
    assert command("diff", calm, killed)[0] == 0
    with lastgood.open(killed, readonly=True) as run:
        (steps, first), (_, second) = run.scalars("loss"), run.scalars("loss", rank=1)
        assert steps.tolist() == list(range(1, 13)) and len(second) == 12 and (first != second).all()
        assert_equal(run.load(rank=1)["model"], expected[1])
        run.export(tmp_path / "second.safetensors", key="model", rank=1)
        assert_equal(load_file(tmp_path / "second.safetensors"), expected[1])
        run.export(tmp_path / "second.jsonl", rank=1)
        assert repr(second[-1].item()) in (tmp_path / "second.jsonl").read_text()
        with pytest.raises(lastgood.NotFoundError, match="ranks 0 to 1"):
            run.load(rank=2)


def test_a_rank_that_dies_before_its_write_leaves_the_step_invisible(tmp_path):
    first, second, third = launch(3, rank_jobs.dies_before_writing, tmp_path)
    assert second == KILLED
    assert first.startswith("UnavailableError: rank 1: it has died") and third.startswith("UnavailableError")
    with lastgood.open(tmp_path) as run:
        assert run.steps() == [1]
    assert command("verify", tmp_path)[0] == 0


def test_a_rank_that_hangs_or_never_opens_is_named_in_time(tmp_path):
    assert "rank 1: it did not answer within 2 s" in launch(2, rank_jobs.hangs, tmp_path / "hangs")[0]
    assert "rank 1 has not opened the run" in launch(2, rank_jobs.opens_alone, tmp_path)[0]


def test_a_hit_on_one_rank_stops_all_at_one_step_and_replay_names_it(tmp_path):
    (data := tmp_path / "train.libsvm").write_text("1 1:2\n0 2:3\n")
    assert launch(2, rank_jobs.stops, tmp_path / "run", data) == [(2, 3), (2, 3)]
    replay = json.loads(command("replay", tmp_path / "run", "--json")[1])
    assert [(hit["step"], hit["name"], hit["rank"]) for hit in replay["hits"]] == [(3, "x", 1)]
    assert "x at step 3 on rank 1" in command("replay", tmp_path / "run")[1]


def test_shards_of_four_ranks_load_equal_on_two_and_on_one(tmp_path):
    saved = launch(4, rank_jobs.save_sharded, tmp_path)
    whole, before = saved[0][0], [index for _, seen in saved for index in seen]
    for size in 2, 1:
        for way in zip(*launch(size, rank_jobs.load_sharded, tmp_path), strict=True):
            for loaded, _ in way:
                assert_equal(loaded, whole)
            assert sorted(before + [index for _, seen in way for index in seen]) == list(range(rank_jobs.SAMPLES))
    for way in "direct", "dcp":
        with lastgood.open(tmp_path / way, readonly=True) as run:
            run.export(tmp_path / "model.safetensors", key="model")
        model = rank_jobs.network(torch.nn.LayerNorm)
        model.load_state_dict(load_file(tmp_path / "model.safetensors"))
        assert_equal([weight.detach() for weight in model.parameters()], whole[:6])


@pytest.mark.parametrize("job", [rank_jobs.tied_shards, rank_jobs.saves_in_the_background, rank_jobs.watched])
def test_wrapped_and_sharded_models(tmp_path, job):
    assert launch(2, job, tmp_path) == [None, None]


def test_ranks_share_a_stored_data_set_across_a_resume(tmp_path):
    first, second = launch(2, rank_jobs.stored_rows, tmp_path)
    assert sorted(first + second) == list(range(rank_jobs.SAMPLES))


@pytest.mark.parametrize(("job", "kill_at"), [(rank_jobs.under_transformers, 4), (rank_jobs.under_lightning, 14)])
@pytest.mark.kills
def test_a_framework_on_two_ranks_resumes_to_the_same_bits(tmp_path, job, kill_at):
    expected = launch(2, job, tmp_path / "calm")
    assert launch(2, job, tmp_path / "killed", kill_at)[1] == KILLED
    assert_equal(launch(2, job, tmp_path / "killed"), expected)
    with lastgood.open(tmp_path / "killed" / "run", readonly=True) as run:
        assert run.attempts()[-1].resumed_from > 0


@pytest.mark.parametrize("framework", ["transformers", "lightning"])
@pytest.mark.slow
def test_a_framework_on_three_ranks_resumes_to_the_same_bits_and_means(tmp_path, framework):
    job, kill_at = {"transformers": (rank_jobs.under_transformers, 4), "lightning": (rank_jobs.under_lightning, 7)}[
        framework
    ]
    expected = launch(3, job, tmp_path / "calm")
    assert launch(3, job, tmp_path / "killed", kill_at)[1] == KILLED
    assert_equal(launch(3, job, tmp_path / "killed"), expected)


@pytest.mark.slow
def test_the_example_runs_under_torchrun(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "ranks.py"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", example, tmp_path, "--steps=20"]
    subprocess.run(torchrun, check=True, timeout=120, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert json.loads(command("show", tmp_path, "--json")[1])["status"] == "finished"


@pytest.mark.parametrize("length", range(9, 27))
@pytest.mark.parametrize(("batch_size", "size"), [(2, 3), (3, 4)])
def test_every_rank_has_a_batch_at_every_step_and_no_sample_repeats(length, batch_size, size):
    loaders = [lastgood.torch.Loader(range(length), batch_size, rank=rank, world_size=size) for rank in range(size)]
    epochs = [[batch.tolist() for batch in loader] for loader in loaders]
    assert all(len(epoch) == len(loaders[0]) and all(0 < len(it) <= batch_size for it in epoch) for epoch in epochs)
    assert sorted(index for epoch in epochs for batch in epoch for index in batch) == list(range(length))
