"""The first release's scripts, frozen in tests/release-1/, must keep working with this build."""

import json
import multiprocessing
import os
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import lastgood

torch = pytest.importorskip("torch")

RELEASE = Path(__file__).parents[2] / "tests" / "release-1"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_as_main(argv, environment, output):
    os.environ.update(environment)
    torch.set_num_threads(1)
    sys.argv = argv
    with open(output, "w") as sys.stdout:
        runpy.run_path(argv[0], run_name="__main__")
    sys.stdout = sys.__stdout__


def run_script(name, *arguments, environments=({},)):
    """Run a script in one process for each environment, and return what the first one printed.

    The processes come from the fork server, which saves each of them seconds of imports.
    """
    context, argv = multiprocessing.get_context("forkserver"), [str(RELEASE / name), *arguments]
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            context.Process(target=run_as_main, args=(argv, environment, Path(folder, str(number))))
            for number, environment in enumerate(environments)
        ]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(300)
                assert process.exitcode == 0
        finally:
            for process in processes:
                if process.is_alive():
                    process.kill()
        return Path(folder, "0").read_text()


def run_ranks(count, *arguments):
    """Run the example with the store and the variables that torchrun would give it."""
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
    shared |= {"WORLD_SIZE": str(count), "GLOO_SOCKET_IFNAME": "lo"}
    environments = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]
    return run_script("examples/ranks.py", *arguments, environments=environments)


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "lastgood", *arguments], capture_output=True, text=True)


def check_run(path, *, checkpoints, resumed_from, logged):
    """Check the steps that a run holds, and return its logged losses."""
    with lastgood.open(path, readonly=True) as run:
        steps, values = run.scalars("loss")
        assert (run.steps(), run.attempts()[-1].resumed_from) == (checkpoints, resumed_from)
    assert steps.tolist() == list(logged)
    assert np.isfinite(values).all()
    return values


def digest(output):
    return re.search(r"(?:weights:|hash) ([0-9a-f]{16,})$", output, re.MULTILINE)[1]


def test_the_readme_script_and_the_commands_after_it():
    safetensors = pytest.importorskip("safetensors.torch")
    run_script("readme.py")
    losses = check_run("runs/first", checkpoints=[4800, 4900, 5000], resumed_from=None, logged=range(1, 5001))
    assert losses[-100:].mean() < losses[:100].mean() / 10

    show, export, ui = (shlex.split(line, comments=True) for line in (RELEASE / "readme.sh").read_text().splitlines())
    assert "finished" in command(*show[1:]).stdout
    assert command(*export[1:]).returncode == 0
    # The viewer would never exit, so only its arguments are parsed.
    assert command(*ui[1:], "--help").returncode == 0
    model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Identity(), torch.nn.Linear(64, 1))
    model.load_state_dict(safetensors.load_file("model.safetensors"))
    assert model(torch.full((8,), 0.5)).item() == pytest.approx(4, abs=0.5)


def test_digits_learns_and_resumes_to_the_same_weights():
    pytest.importorskip("sklearn")
    whole = run_script("examples/digits.py", "whole", "--steps=200")
    run_script("examples/digits.py", "resumed", "--steps=100")
    resumed = run_script("examples/digits.py", "resumed", "--steps=200")
    assert resumed.startswith("resumed from step 100") and digest(resumed) == digest(whole)
    assert float(re.search(r"accuracy: (.*)%", resumed)[1]) > 75
    check_run("resumed", checkpoints=[100, 200], resumed_from=100, logged=range(1, 201))


def test_distilgpt2_resumes_to_the_same_weights():
    transformers = pytest.importorskip("transformers")
    # A folder with the model's name is read in place of the hub's model, so a tiny one can stand in.
    folder, letters = "distilbert/distilgpt2", {letter: number for number, letter in enumerate("abcdefgh")}
    transformers.GPT2Tokenizer(vocab=letters, merges=[]).save_pretrained(folder)
    config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1, bos_token_id=8, eos_token_id=8)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    Path("text").write_text("badcafe" * 50)

    def train(path, steps):
        arguments = path, f"--steps={steps}", "--text=text", "--length=16", "--commit-every=2"
        return run_script("examples/distilgpt2.py", *arguments, environments=[{"HF_HUB_OFFLINE": "1"}])

    whole, half, resumed = train("whole", 6), train("resumed", 3), train("resumed", 6)
    assert digest(resumed) == digest(whole) != digest(half)
    check_run("resumed", checkpoints=[2, 3, 4, 6], resumed_from=3, logged=range(1, 7))


def test_hf_trainer_learns_and_a_second_start_restores_its_weights():
    pytest.importorskip("transformers")
    Path("text").write_text("The quick brown fox jumps over the lazy dog. " * 100)
    first, second = (run_script("examples/hf_trainer.py", "run", "--text=text", "--steps=50") for _ in range(2))
    assert digest(first) == digest(second)
    losses = check_run("run", checkpoints=[50], resumed_from=50, logged=range(10, 51, 10))
    assert losses[-1] < losses[0] / 2
    assert Path("run-model/model.safetensors").exists()


def test_lightning_learns_and_resumes_to_the_same_weights():
    pytest.importorskip("lightning")
    pytest.importorskip("transformers")
    whole = run_script("examples/lightning_gpt2.py", "whole", "--steps=50")
    run_script("examples/lightning_gpt2.py", "resumed", "--steps=25")
    assert digest(run_script("examples/lightning_gpt2.py", "resumed", "--steps=50")) == digest(whole)
    losses = check_run("resumed", checkpoints=[25, 50], resumed_from=25, logged=[50])
    assert losses[-1] < 0.8 * np.log(256)


def test_overflow_is_found_and_undone_as_its_docstring_says():
    assert "step 25: loss nan" in run_script("examples/overflow.py", "run", "--overflow-at=25", "--steps=30")
    replay = command("replay", "run", "--json")
    assert replay.returncode == 1, replay.stderr
    report = json.loads(replay.stdout)
    assert (report["hits"][0]["name"], report["hits"][0]["step"], report["last_good"]) == ("blocks.1.linear2", 25, 20)

    assert run_script("examples/overflow.py", "run", "--from-good", "--steps=30").startswith("resumed from step 20")
    check_run("run", checkpoints=[10, 20, 30], resumed_from=20, logged=range(1, 31))


def test_replicated_ranks_resume_to_the_same_losses():
    for path, steps in ("whole", 20), ("resumed", 10), ("resumed", 20):
        run_ranks(2, path, f"--steps={steps}")
    whole = check_run("whole", checkpoints=[20], resumed_from=None, logged=range(1, 21))
    resumed = check_run("resumed", checkpoints=[10, 20], resumed_from=10, logged=range(1, 21))
    assert resumed.tolist() == whole.tolist()


def test_sharded_ranks_resume_on_another_number_of_processes():
    run_ranks(2, "run", "--shard", "--steps=10")
    assert run_ranks(1, "run", "--shard", "--steps=20").startswith("step 20: loss")
    check_run("run", checkpoints=[10, 20], resumed_from=10, logged=range(1, 21))


def test_xgboost_learns_and_resumes_to_the_same_trees():
    pytest.importorskip("sklearn")
    pytest.importorskip("xgboost")
    whole = run_script("examples/xgboost_resume.py", "whole", "--rounds=20")
    run_script("examples/xgboost_resume.py", "resumed", "--rounds=10")
    resumed = run_script("examples/xgboost_resume.py", "resumed", "--rounds=20")
    assert resumed.startswith("20 rounds") and digest(resumed) == digest(whole)
    with lastgood.open("resumed", readonly=True) as run:
        losses = run.scalars("train-logloss")[1]
        assert run.attempts()[-1].resumed_from == 10
    assert len(losses) == 20 and losses[-1] < losses[0] / 2
