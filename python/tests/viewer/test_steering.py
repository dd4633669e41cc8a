"""The debugger's verdicts on healthy runs, and what it changes in a run."""

import re
import subprocess
import sys

import numpy as np
import pytest
from test_debugger import button, region

import lastgood

expect = pytest.importorskip("playwright.sync_api", reason="the viewer's tests need playwright").expect

TRAINER = """
import sys, time
import numpy as np
import lastgood

with lastgood.open(sys.argv[1], keep_last=2) as run:
    run.watch("tensor_too_large", nodes="first", max_gt=2.5)
    for step in run.loop({}, 10**6, commit_every=2):
        for name in ("first", "second"):
            run.record(step, {name: np.full(4, step if step < 5 or name == "second" else 0, np.float32)})
        run.end_step()
        print(step, flush=True)
        time.sleep(0.05)
"""


@pytest.fixture
def healthy(tmp_path):
    """It has a mask, an overflow that passes, and a weight that grows with the step."""
    with lastgood.open(tmp_path / "healthy") as run:
        state = {"model": {"head.weight": np.zeros(3, np.float32)}}
        for step in run.loop(state, 10, commit_every=2):
            state["model"]["head.weight"][:] = step
            scaled = np.full(2, np.inf if step == 1 else 1.0)
            run.record(step, {"mask": np.array([0, -np.inf]), "scaled": scaled, **state["model"]})
            run._debugger.record_batch(step, ("map", [("indices", list(range(100, 132)))]))
    return tmp_path / "healthy"


@pytest.fixture
def trainer(tmp_path):
    command = [sys.executable, "-W", "ignore", "-c", TRAINER, tmp_path / "live"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert any(int(line) == 9 for line in process.stdout)
            yield process
        finally:
            process.kill()


def add(page, condition, threshold=None, nodes=""):
    page.get_by_label("Condition").select_option(condition)
    if threshold:
        page.get_by_label("Test").select_option("max_gt")
        page.get_by_label("Threshold").fill(threshold)
    page.get_by_label("Nodes", exact=True).fill(nodes)
    button(page, "Add watchpoint").click()
    expect(page.get_by_role("button", name=re.compile(f"Remove {condition}.*{nodes}"))).to_be_enabled()


def test_a_weight_comes_from_its_checkpoint_and_errors_are_in_words(page, serve, healthy):
    page.goto(f"{serve(healthy)}/#/debugger?name=head.weight&step=6")
    tensor = region(page, "Tensor")
    expect(tensor.get_by_role("table", name="Values").get_by_role("cell")).to_have_text(["6"] * 3)
    button(page, "Change").click()
    expect(tensor).to_contain_text("Since step 4: mean of abs 2")
    page.get_by_label("Tolerance").fill("a little")
    page.keyboard.press("Enter")
    expect(tensor).to_contain_text("tolerance must be a number, such as 0.5")
    expect(region(page, "Verdict")).to_contain_text(" ".join(map(str, range(100, 132))))
    command = [sys.executable, "-m", "lastgood", "tensor", healthy, "head.weight", "--step=6", "--compare"]
    assert "step 4" in subprocess.run(command, capture_output=True, text=True).stdout


def test_what_is_no_fault_is_not_called_one_and_stops_no_run(page, serve, healthy):
    page.goto(f"{serve(healthy)}/#/debugger")
    state, hits, verdict = page.get_by_label("Debugger state"), region(page, "Hits"), region(page, "Verdict")
    expect(hits).to_contain_text("as a mask is")
    for condition in ("tensor_overflow", "weight_change_too_large"):
        add(page, condition)
    add(page, "tensor_all_zero", nodes="haed")
    expect(region(page, "Watchpoints")).to_contain_text("haed matches nothing")
    button(page, "Run").click()
    expect(state).to_have_text("Replay at step 10")
    expect(region(page, "Controls")).to_contain_text("at the last recorded step")
    expect(verdict).to_contain_text("No lasting fault")
    expect(page.get_by_text("start a new run")).to_have_count(0)

    button(page, "Restart").click()
    add(page, "tensor_too_large", "6.5", "head")
    expect(verdict).to_contain_text("First bad tensor: head.weight at step 7")
    button(page, "Run").click()
    expect(state).to_have_text("Replay at step 7")

    link, other = page.url, page.context.new_page()
    other.goto(link.partition("?")[0])
    expect(other.get_by_label("Debugger state")).to_have_text("Replay at step 0")
    expect(region(other, "Watchpoints")).to_contain_text("None is set")
    other.goto("about:blank")
    other.goto(link)
    expect(other.get_by_label("Debugger state")).to_have_text("Replay at step 7")
    expect(region(other, "Verdict")).to_contain_text("Last good checkpoint: step 6")


def test_a_stored_watchpoint_is_said_to_stay_until_it_is_deleted(page, serve, healthy):
    with lastgood.open(healthy) as run:
        run.watch("tensor_all_zero", on_hit="stop")
    page.goto(f"{serve(healthy)}/#/debugger")
    page.get_by_role("button", name="Remove tensor_all_zero").click()
    expect(region(page, "Watchpoints")).to_contain_text("This replay has none")
    expect(region(page, "Stored watchpoints")).to_contain_text(re.compile(r"lastgood unwatch \S+healthy 1"))
    page.goto(f"{serve(healthy, '--allow-control')}/#/debugger")
    page.get_by_role("button", name="from the run").click()
    expect(region(page, "Watchpoints")).to_contain_text("None is set")
    with lastgood.open(healthy, readonly=True) as run:
        assert run.watchpoints() == {}


def test_a_live_trainers_hit_is_dismissed_and_the_trainer_is_stepped_and_stopped(page, serve, trainer, tmp_path):
    page.goto(f"{serve(tmp_path, '--allow-control')}/#/debugger?name=first&hits=training")
    expect(region(page, "Verdict")).to_contain_text("Last good checkpoint: step 2")
    page.get_by_role("button", name="Dismiss").click()
    expect(region(page, "Verdict")).to_contain_text("Nothing is wrong")

    state = page.get_by_label("Debugger state")
    button(page, "Pause").click()
    expect(state).to_contain_text("Paused at step")
    expect(page.get_by_role("banner")).to_contain_text("paused")
    step = int(state.inner_text().split()[-1]) + 1
    button(page, "Run to node").click()
    expect(state).to_have_text(f"Paused at step {step}, after first")
    page.get_by_role("treeitem", name="second").click()
    expect(region(page, "Tensor")).to_contain_text(f"not recorded at step {step}")
    button(page, "Step").click()
    expect(region(page, "Tensor").get_by_role("columnheader").last).to_have_text(f"Step {step}")

    button(page, "Stop").click()
    assert trainer.wait(60) == 0
    with lastgood.open(tmp_path / "live", readonly=True) as run:
        assert run.hits() == [] and run.last_good() == step and 2 not in run.steps()
