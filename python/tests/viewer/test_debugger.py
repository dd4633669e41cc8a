"""The viewer's debugger, in a real browser, on real runs."""

import re
import subprocess
import sys
from urllib.parse import parse_qs

import numpy as np
import pytest

import lastgood

expect = pytest.importorskip("playwright.sync_api", reason="the viewer's tests need playwright").expect

ODD_NAME = "<img src=x onerror=alert(1)>&step=1"

TRAINER = """
import itertools, sys, time
import numpy as np
import lastgood

with lastgood.open(sys.argv[1]) as run:
    for step in itertools.count(1):
        run.record(step, {"hidden": np.full(4, step, np.float32)})
        run.end_step()
        print(step, flush=True)
        time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """In "broken", encoder.out grows with the step and holds a NaN from step 7; head follows at step 8."""
    folder = tmp_path_factory.mktemp("runs")
    with lastgood.open(folder / "broken") as run:
        for step in range(1, 11):
            out, head = np.full((2, 3), step, np.float32), np.ones(3, np.float32)
            out[1, 2] = np.nan if step >= 7 else 0
            head[0] = np.nan if step >= 8 else 1
            run.record(step, {"encoder.in": np.ones(3), "encoder.out": out}, values=True)
            run.record(step, {"head": head, ODD_NAME: np.zeros(1)})
            run.end_step()
            if step % 3 == 0:
                run.commit(step, {"weight": np.ones(2)})
    with lastgood.open(folder / "plain") as run:
        run.log(1, {"loss": 1.0})
    return folder


@pytest.fixture
def trainer(tmp_path):
    with subprocess.Popen([sys.executable, "-c", TRAINER, tmp_path / "live"], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"1\n"
            yield process
        finally:
            process.kill()


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def address(page):
    return {key: value for key, (value,) in parse_qs(page.url.partition("?")[2]).items()}


def newest_step(path):
    with lastgood.open(path, readonly=True) as run:
        return run.recorded("hidden").step


def test_a_nan_hit_leads_to_its_tensor_and_to_a_fork_command(page, serve, runs):
    url = serve(runs)
    page.goto(f"{url}/#/debugger?run=broken&name=encoder.in&step=2")
    verdict, hits, tensor = (region(page, name) for name in ["Verdict", "Hits", "Tensor"])
    expect(verdict).to_contain_text("First bad tensor: encoder.out at step 7")
    expect(verdict).to_contain_text("Last good checkpoint: step 6")

    hits.get_by_role("link", name="encoder.out").click()
    expect(tensor.get_by_role("heading", name="encoder.out")).to_be_visible()
    statistics = tensor.get_by_role("table", name="Statistics")
    expect(statistics.get_by_role("row", name="NaN").get_by_role("cell")).to_have_text(["0", "1"])
    values = tensor.get_by_role("table", name="Values").get_by_role("cell")
    expect(values).to_have_text(["7"] * 5 + ["NaN"])
    expect(hits.locator("code")).to_have_text(re.compile(r"lastgood fork \S*broken \S*broken-from-6 --step 6"))

    # The address alone restores the view.
    button(page, "Change").click()
    page.reload()
    expect(values).to_have_text(["1"] * 5 + ["NaN"])

    page.get_by_role("application").press("ArrowDown")
    expect(tensor).to_contain_text("Only the statistics were kept")
    assert (address(page)["name"], address(page)["step"]) == ("head", "7")
    page.get_by_role("treeitem", name="head", selected=True).press("ArrowDown")
    expect(page.get_by_role("treeitem", name=ODD_NAME)).to_be_focused()
    page.keyboard.press("Enter")
    expect(tensor.get_by_role("heading", level=3)).to_have_text(ODD_NAME)

    page.goto(f"{url}/#/debugger?run=plain")
    expect(page.get_by_text("lastgood.torch.watch")).to_be_visible()


def test_a_replay_takes_a_watchpoint_and_rechecks(page, serve, runs):
    page.goto(f"{serve(runs)}/#/debugger?run=broken&name=encoder.out&step=5")
    state, hits = page.get_by_label("Debugger state"), region(page, "Hits")
    button(page, "Go to step 5").click()
    expect(state).to_have_text("Replay at step 5")

    page.get_by_label("Condition").select_option("tensor_too_large")
    button(page, "Add watchpoint").click()
    expect(region(page, "Watchpoints")).to_contain_text("set exactly one of")
    page.get_by_label("Test").select_option("max_gt")
    page.get_by_label("Threshold").fill("3.5")
    button(page, "Add watchpoint").click()
    expect(button(page, "Remove tensor_too_large:max_gt=3.5")).to_be_visible()

    button(page, "Recheck").click()
    expect(hits.get_by_role("link")).to_have_text([re.compile("Step 5.*encoder.out.*tensor_too_large")])
    expect(hits.locator("code")).to_contain_text("--step 3")  # The watchpoint was first hit at step 4.
    expect(button(page, "Recheck")).to_be_disabled()

    button(page, "Remove tensor_too_large:max_gt=3.5").click()
    button(page, "Recheck").click()
    expect(hits).to_contain_text("No hits at step 5")
    button(page, "Step").click()
    expect(state).to_have_text("Replay at step 6")
    expect(region(page, "Tensor").get_by_role("columnheader", name="Step")).to_have_text(["Step 5", "Step 6"])


def test_the_tree_takes_keys_that_come_within_one_frame(page, serve, runs):
    page.clock.install(time=0)
    page.goto(f"{serve(runs)}/#/debugger?run=broken&name=encoder.in&step=2")
    expect(region(page, "Tensor").get_by_role("table", name="Values")).to_be_visible()
    page.get_by_role("treeitem", selected=True).focus()
    page.clock.pause_at(3600)  # No frame and no timer from here on.
    for keys, name in [(["ArrowDown", "ArrowDown"], "head"), (["ArrowDown"], ODD_NAME), (["ArrowUp"], "head")]:
        for key in [*keys, "Enter"]:
            page.keyboard.press(key)
        expect(page.get_by_role("treeitem", selected=True)).to_have_accessible_name(name)


def test_a_command_is_judged_by_the_answer_to_the_one_before(page, serve, hold, runs):
    page.goto(f"{serve(runs)}/#/debugger?run=broken&name=encoder.out&step=5")
    state = page.get_by_label("Debugger state")
    expect(state).to_have_text("Replay at step 0")
    hold(r"api/debugger\?")  # The polls, not the commands.
    button(page, "Go to step 5").click()
    expect(state).to_have_text("Replay at step 5")
    page.get_by_label("Condition").select_option("tensor_all_zero")
    button(page, "Add watchpoint").click()
    expect(button(page, "Recheck")).to_be_enabled()


def test_a_step_that_is_loading_is_not_called_unrecorded(page, serve, hold, runs):
    page.goto(f"{serve(runs)}/#/debugger?run=broken&name=encoder.out&step=11")
    tensor = region(page, "Tensor")
    expect(tensor).to_contain_text("It was not recorded at step 11; this is step 10")
    hold("api/tensor")
    page.get_by_role("application").press("Home")
    expect(page).to_have_url(re.compile(r"step=1\b"))
    expect(tensor).not_to_contain_text("not recorded")


def test_a_live_trainer_pauses_steps_and_goes_on(page, serve, trainer, tmp_path):
    page.goto(f"{serve(tmp_path, '--allow-control')}/#/debugger?run=live")
    state = page.get_by_label("Debugger state")
    button(page, "Pause").click()
    expect(state).to_contain_text("Paused at step")
    paused = int(state.inner_text().split()[-1])
    assert newest_step(tmp_path / "live") == paused

    button(page, "Step").click()
    expect(state).to_have_text(f"Paused at step {paused + 1}")
    expect(region(page, "Tensor").get_by_role("columnheader").last).to_have_text(f"Step {paused + 1}")
    assert newest_step(tmp_path / "live") == paused + 1

    button(page, "Continue").click()
    expect(state).to_have_text("Running")
    assert any(int(line) > paused + 2 for line in trainer.stdout)


def test_a_live_trainer_is_not_steered_without_allow_control(page, serve, trainer, tmp_path):
    page.goto(f"{serve(tmp_path)}/#/debugger?run=live")
    expect(page.get_by_label("Debugger state")).to_have_text("Running")
    expect(region(page, "Controls")).to_contain_text("--allow-control")
    for name in ["Pause", "Step", "Run", "Continue", "Add watchpoint"]:
        expect(button(page, name)).to_be_disabled()
    button(page, "Pause").click(force=True)
    step = newest_step(tmp_path / "live")
    assert any(int(line) > step + 2 for line in trainer.stdout)

    button(page, "Replay").click()
    expect(button(page, "Step")).to_be_enabled()
