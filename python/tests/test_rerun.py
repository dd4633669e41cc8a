"""`lastgood rerun`, on scripts that it has not been told about."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from test_ranks import assert_equal

import lastgood

SCRIPT = Path(__file__).with_name("broken_trainer.py")
ROOT = next(number for number, line in enumerate(SCRIPT.read_text().splitlines(), 1) if line.endswith("# the root"))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python(*arguments, status=0):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr[-3000:]
    return done.stdout if status < 2 else done.stderr


def rerun(command, *flags, run="run"):
    return json.loads(python("-m", "lastgood", "rerun", run, "--json", *flags, "--", sys.executable, *command))


def broken(fault, *flags):
    python(SCRIPT, "run", fault)
    Path("run.published").unlink()
    return rerun([SCRIPT, "run", fault], "--trace", *flags)


def test_a_nan_outside_any_module_is_traced_to_its_line_and_its_sample():
    report = broken("sqrt")
    op = report["first_bad_op"]
    assert (report["step"], report["from_step"], report["repeated"], report["resumable"]) == (20, 18, True, False)
    assert (op["op"], op["phase"], op["module"], op["file"], op["line"]) == (
        "aten.sqrt",
        "forward",
        None,
        str(SCRIPT),
        ROOT,
    )
    assert (op["rows"], op["samples"]) == ([1], [77]) and op["inputs"][0]["min"] < 0
    assert not Path("run.published").exists()
    with lastgood.open(report["run"], readonly=True) as new, lastgood.open("run", readonly=True) as original:
        assert new.steps() == [6, 12, 18, 20] and len(original.attempts()) == 1
        assert (
            new.recorded("1", 20).values.shape == (4, 8) and new.recorded("gradients/3.weight", 20).values is not None
        )
    assert "lastgood rerun run --trace -- " in python("-m", "lastgood", "replay", "run", status=1)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("autocast", {"op": "aten._to_copy", "phase": "forward", "module": "1", "samples": [77]}),
        ("gradient", {"phase": "backward", "line": ROOT, "samples": [77]}),
        ("data", {"phase": "data", "samples": [77]}),
    ],
)
@pytest.mark.slow
def test_other_faults_are_traced(fault, expected):
    report = broken(fault)
    assert report["step"] == 20 and {key: report["first_bad_op"][key] for key in expected} == expected


@pytest.mark.slow
def test_a_scalers_overflow_is_no_fault_and_a_step_before_any_checkpoint_is_recomputed():
    report = broken("scaler", "--step", 2, "--budget", 100)
    assert (report["first_bad_op"], report["from_step"], report["repeated"], report["all_values"]) == (
        None,
        None,
        True,
        False,
    )


def test_a_nan_that_does_not_come_back_is_said_to():
    python(SCRIPT, "run", "flaky")
    said = python("-m", "lastgood", "rerun", "run", "--", sys.executable, SCRIPT, "run", "flaky")
    assert "loss at step 20 was NaN and is now" in said and "points at the hardware" in said


@pytest.mark.slow
def test_a_compiled_and_mirrored_run_is_recomputed_from_its_url(tmp_path, monkeypatch):
    monkeypatch.setenv("MIRROR", url := (tmp_path / "bucket").as_uri())
    python(SCRIPT, "run", "compiled")
    before = sorted(Path("bucket").rglob("*"))
    report = rerun([SCRIPT, "run", "compiled"], "--step", 12, "--to", "new", "--trace", run=url)
    assert (report["repeated"], report["eager"], report["resumable"]) == (True, True, True)
    with lastgood.open("new", readonly=True) as new, lastgood.open("run", readonly=True) as original:
        assert_equal(new.load(12, key="model"), original.load(12, key="model"))
        assert new.recorded("3", 12).shape == (4, 1) and new.mirrored_step is None
    assert sorted(Path("bucket").rglob("*")) == before


@pytest.mark.slow
def test_two_ranks_are_recomputed_beside_a_writer():
    command = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        SCRIPT,
        "run",
        "sqrt",
    ]
    python(*command)
    with lastgood.open("run"):
        report = rerun(command, "--trace")
    op = report["first_bad_op"]
    assert (report["step"], report["repeated"], op["op"], op["rank"], op["samples"]) == (10, True, "aten.sqrt", 1, [77])


TRAINERS = {
    "transformers": "from transformers_job import build; build(pathlib.Path(), 'run').train()",
    "lightning": "import lightning_trainer; lightning_trainer.train('run')",
}


@pytest.mark.parametrize("name", TRAINERS)
@pytest.mark.slow
def test_both_trainers_are_recomputed_to_a_checkpoint_that_resumes_exactly(tmp_path, monkeypatch, name):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    script = f"import pathlib, sys, torch; sys.path.append({str(SCRIPT.parent)!r}); torch.set_num_threads(1)"
    script += f"; {TRAINERS[name]}"
    threads = torch.get_num_threads()
    try:
        exec(script, {})
        report = rerun(["-c", script], "--step", 11, "--trace", "--to", "new/run")
        assert (report["repeated"], report["resumable"], report["first_bad_op"]) == (True, True, None)
        monkeypatch.chdir("new")
        exec(script, {})
    finally:
        torch.set_num_threads(threads)
    with lastgood.open("run", readonly=True) as new, lastgood.open("../run", readonly=True) as original:
        assert new.attempts()[-1].resumed_from == 11 and new.replay("tensor_too_large:max_gt=-9@gradients").hits
        assert_equal(new.load(key="model"), original.load(key="model"))


def test_a_command_that_never_opens_the_run_gets_a_clear_error():
    with lastgood.open("run") as run:
        run.commit(1, {})
    for script, cause in [
        ("pass", "without opening run"),
        ("import lastgood; lastgood.open('other')", "this command writes"),
    ]:
        assert cause in python(
            "-m", "lastgood", "rerun", "run", "--step", 2, "--", sys.executable, "-c", script, status=2
        )
    assert "no bad step" in python("-m", "lastgood", "rerun", "run", "--", "true", status=2)
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_watching_a_compiled_model_compiles_nothing_of_ours_and_nothing_twice():
    torch._dynamo.reset()
    graphs = []
    layers = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(12)))
    model = torch.compile(layers, backend=lambda graph, _: graphs.append(graph) or graph.forward, fullgraph=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with lastgood.open("run") as run, lastgood.torch.watch(run, model, optimizer, every=3):
        for _ in run.loop({}, 12, commit_every=100):
            model(torch.ones(4)).sum().backward()
            optimizer.step()
        assert len(graphs) == 1 and run.recorded("11").step == 12


STREAMED = """
import sys, torch, lastgood

class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return (torch.full((2,), -1.0 if number == 14 else 1.0 + number) for number in range(99))

torch.manual_seed(0)
model, loader = torch.nn.Linear(2, 1), lastgood.torch.Loader(Stream(), 4)
optimizer = torch.optim.SGD(model.parameters(), 0.001)
with lastgood.open("run", keep_last=2) as run:
    state = {"model": model, "optimizer": optimizer, "loader": loader}
    for step in run.loop(state, 20, commit_every=5, guard=sys.argv[1] or None):
        loss = model(next(loader).sqrt()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log(step, {"loss": loss})
"""


def test_a_step_before_the_oldest_checkpoint_is_recomputed_with_the_guards_skips():
    python("-c", STREAMED, "loss")
    report = rerun(["-c", STREAMED, "loss"], "--step=7", "--trace")
    assert (report["from_step"], report["repeated"], report["first_bad_op"]) == (None, True, None)
    assert report["has_checkpoint"]


def test_a_streams_bad_row_is_named_though_the_model_has_not_run_yet():
    python("-c", STREAMED, "")
    op = rerun(["-c", STREAMED, ""], "--step=4", "--trace")["first_bad_op"]
    assert (op["op"], op["rows"]) == ("aten.sqrt", [2])
