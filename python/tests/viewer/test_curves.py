"""The runs, curves and resources views, in a browser."""

import math
import re
import subprocess
import sys

import numpy as np
import pytest

import lastgood

expect = pytest.importorskip("playwright.sync_api", reason="the viewer's tests need playwright").expect

HOSTILE = "<img src=x onerror=alert(1)> &run=a#?%'\""

KILLED = """
import os, sys, lastgood
run = lastgood.open(sys.argv[1])
run.resume({})
for step in range(1, 71):
    run.log(step, {"loss": 1 / step})
    if step == 50:
        run.commit(step, {})
run.flush()
os.kill(os.getpid(), 9)
"""


def train(path, loss, steps=100, config=None):
    with lastgood.open(path, config=config) as run:
        for step in range(run.resume({}) + 1, steps + 1):
            run.log(step, {"loss": loss(step)})
            if step % 50 == 0:
                run.commit(step, {})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    train(folder / "base", lambda step: 1 / step, config={"lr": 0.1, "batch": 32})
    with lastgood.open(folder / "base", readonly=True) as run:
        run.fork(folder / "child", 50)
    with pytest.warns(lastgood.RunWarning):
        train(folder / "child", lambda step: 0.5 / step, config={"lr": 0.2, "batch": 32})
    train(folder / "diverged", lambda step: 10.0 ** (3 * step) if step < 80 else math.nan)
    subprocess.run([sys.executable, "-c", KILLED, folder / "killed"])
    train(folder / "broken", float)
    journal = folder / "broken" / "journal"
    journal.write_bytes(b"\xff" * journal.stat().st_size)
    return folder


def chart(page, name="loss"):
    return page.get_by_role("region", name=name, exact=True).get_by_role("application")


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("rowheader", name=name, exact=True))


def test_the_list_shows_every_run_despite_a_damaged_one(page, serve, runs):
    page.goto(f"{serve(runs)}/#/runs")
    expect(page.get_by_role("rowheader")).to_have_text(["base", "broken", "child", "diverged", "killed"])
    expect(row(page, "broken")).to_contain_text(re.compile("damaged|unreadable"))
    expect(row(page, "killed")).to_contain_text("crashed")
    expect(row(page, "child")).to_contain_text("base at 50")
    expect(page.get_by_role("columnheader", name="lr", exact=True)).to_be_visible()
    expect(page.get_by_role("columnheader", name="batch")).to_have_count(0)

    page.get_by_role("button", name="loss").click()
    expect(page.get_by_role("rowheader")).to_have_text(["child", "base", "killed", "broken", "diverged"])
    page.get_by_label("Filter runs").fill("^(base|child)$")
    expect(page.get_by_role("rowheader")).to_have_count(2)
    page.get_by_label("Select all on this page").check()
    page.get_by_role("link", name="Curves of 2 runs").click()
    expect(chart(page)).to_have_accessible_name("loss, base: last 0.01 at step 100; child: last 0.005 at step 100")
    expect(chart(page).locator("[data-kind=fork]")).to_have_count(2)


def test_a_live_curve_grows_and_stays_when_the_server_goes(page, serve, tmp_path):
    page.goto(serve(tmp_path))
    expect(page.get_by_text("No runs yet")).to_be_visible()
    with lastgood.open(tmp_path / "training") as run:
        run.resume({})
        for step, loss in [(1, 0.9), (120, 0.42)]:
            run.log(step, {"loss": loss})
            run.flush()
            expect(chart(page)).to_have_accessible_name(f"loss, last {loss} at step {step}")
        expect(page.get_by_text("live", exact=True)).to_be_visible()
    serve.stop()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(chart(page)).to_be_visible()


def test_a_link_restores_the_view(page, serve, runs):
    page.goto(f"{serve(runs)}/#/curves?run=killed&run=gone")
    expect(page.get_by_role("alert")).to_contain_text("gone")
    page.get_by_role("button", name="Deselect").click()
    expect(chart(page).locator("[data-kind=crash]")).to_be_visible()
    page.get_by_role("button", name="Log scale").click()
    page.get_by_label("Weight of the past").fill("0.25")
    page.keyboard.press("Enter")
    box = chart(page).locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.3, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + 100, steps=3)
    with page.expect_request(re.compile(r"api/curve.*from=\d+&to=\d+")):
        page.mouse.up()
    expect(chart(page)).to_have_accessible_name("loss, steps 22 to 42, last 0.02381 at step 42")
    summary, link = chart(page).get_attribute("aria-label"), page.url

    page.goto("about:blank")
    page.goto(link)
    expect(chart(page)).to_have_accessible_name(summary)
    expect(page.get_by_role("button", name="Log scale")).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_role("slider", name="Smoothing")).to_have_value("0.25")


def test_the_keyboard_zooms_pans_reads_and_debugs(page, serve, runs):
    page.goto(f"{serve(runs)}/#/curves?run=base")
    expect(chart(page)).to_be_visible()
    page.get_by_role("button", name="Full width").focus()
    page.keyboard.press("Tab")
    expect(chart(page)).to_be_focused()
    for key, summary in [("+", "steps 26 to 75"), ("ArrowLeft", "steps 13 to 62"), ("0", "last 0.01 at step 100")]:
        page.keyboard.press(key)
        expect(chart(page)).to_have_accessible_name(re.compile(f"^loss, {summary}"))
    for step in (100, 99):
        page.keyboard.press(",")
        expect(chart(page).get_by_role("cell").last).to_have_text(str(step))
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"#/debugger\?run=base&step=99"))


@pytest.mark.parametrize(
    ("keys", "summary", "step"),
    [
        (["0"], "last 0.01 at step 100", 100),
        (["0", "+"], "steps 26 to 75, last 0.01333 at step 75", 75),
        (["-"], "steps 0 to 40, last 0.025 at step 40", 40),
        (["ArrowRight"], "steps 15 to 35, last 0.02857 at step 35", 35),
    ],
)
def test_keys_need_not_wait_for_the_server(page, serve, hold, runs, keys, summary, step):
    page.goto(f"{serve(runs)}/#/curves?run=base&from=10&to=30")
    expect(chart(page)).to_have_accessible_name("loss, steps 10 to 30, last 0.03333 at step 30")
    hold("api/curve")
    for key in [*keys, ","]:
        chart(page).press(key)
    expect(chart(page).get_by_role("cell").last).to_have_text(str(step))
    expect(chart(page)).to_have_accessible_name(f"loss, {summary}")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(rf"#/debugger\?run=base&step={step}$"))


def test_a_zoom_has_every_step_of_a_thinned_curve(page, serve, hold, tmp_path):
    with lastgood.open(tmp_path / "long") as run:
        run.resume({})
        for step in range(1, 20_001):
            run.log(step, {"loss": math.nan if step == 15_000 else float(step)})
    page.goto(f"{serve(tmp_path)}/#/curves?from=5000&to=5010")
    expect(chart(page)).to_have_accessible_name("loss, steps 5000 to 5010, last 5010 at step 5010")
    for step in range(5010, 5005, -1):
        chart(page).press(",")
        expect(chart(page).get_by_role("cell").last).to_have_text(str(step))
    hold("api/curve")
    chart(page).press("0")
    expect(chart(page)).to_have_accessible_name(re.compile(r"^loss, last \S+ at step 20000, NaN at step 15000$"))


def test_a_nan_is_marked_and_a_click_leads_to_the_debugger(page, serve, runs):
    page.goto(f"{serve(runs)}/#/curves?run=diverged")
    expect(chart(page)).to_have_accessible_name("loss, last NaN at step 100, NaN at step 80")
    expect(chart(page).get_by_text("NaN", exact=True)).to_be_visible()
    chart(page).click()
    expect(page).to_have_url(re.compile(r"#/debugger\?run=diverged&step=4\d"))


def test_an_abandoned_attempt_is_shown_on_request(page, serve, tmp_path):
    train(tmp_path, float, steps=90)
    train(tmp_path, float, steps=60)
    page.goto(serve(tmp_path))
    expect(chart(page)).to_have_accessible_name("loss, last 60 at step 60")
    expect(chart(page).locator("[data-kind=resume]")).to_be_visible()
    page.get_by_role("button", name="Abandoned attempts").click()
    expect(chart(page)).to_have_accessible_name("loss, last 60 at step 60, abandoned up to step 90")


def test_hostile_names_stay_text(page, serve, tmp_path):
    for name in (HOSTILE, "other"):
        with lastgood.open(tmp_path / name, config={HOSTILE: name}) as run:
            run.resume({})
            run.log(1, {HOSTILE: 2.0})
    page.goto(f"{serve(tmp_path)}/#/runs")
    expect(page.get_by_role("columnheader", name=HOSTILE)).to_have_count(2)
    expect(page.locator("main img")).to_have_count(0)
    page.get_by_role("link", name=HOSTILE).click()
    expect(chart(page, HOSTILE)).to_have_accessible_name(f"{HOSTILE}, last 2 at step 1")
    chart(page, HOSTILE).hover()
    expect(page.get_by_role("status")).to_contain_text(HOSTILE)
    expect(page.locator("main img")).to_have_count(0)


def test_only_charts_near_the_screen_are_fetched(page, serve, tmp_path):
    with lastgood.open(tmp_path / "many") as run:
        run.resume({})
        run.log(1, {f"layer/{index}": float(index) for index in range(200)})
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(serve(tmp_path))
    expect(chart(page, "layer/0")).to_be_visible()
    page.get_by_role("region", name="layer/199").scroll_into_view_if_needed()
    expect(chart(page, "layer/199")).to_have_accessible_name("layer/199, last 199 at step 1")
    assert 0 < sum("api/curve" in url for url in fetched) < 40


def test_resources_show_counters_and_shards(page, serve, tmp_path):
    with lastgood.open(tmp_path / "data") as run:
        run.resume({})
        run.import_dataset("train", np.ones((2000, 8), np.float32), page_bytes=16 << 10, shards=3)
        run.counters.set_limit(0, 4 << 20)
        run.counters.reserve(0, "device", 3 << 20)
        run.commit(1, {})
    url = serve(tmp_path)
    page.goto(f"{url}/#/resources")
    counter = page.get_by_role("region", name="Memory counters").get_by_role("row").filter(has_text="75%")
    expect(counter.get_by_role("cell")).to_have_text(["75%", "3.0 MiB", "3.0 MiB", "4.0 MiB"])
    expect(page.get_by_role("region", name="Data set: train").get_by_role("rowheader")).to_have_text(["0", "1", "2"])
    page.goto(f"{url}/#/resources?run=gone")
    expect(page.get_by_text("There is no run “gone”")).to_be_visible()


def test_a_bucket_is_served_and_a_folder_shows_its_lag(page, serve, tmp_path):
    url = (tmp_path / "bucket").as_uri()
    with lastgood.open(tmp_path / "runs" / "job", mirror=f"{url}/job") as run:
        run.log(50, {"loss": 1.0})
        run.commit(50, {})
    train(tmp_path / "runs" / "job", lambda step: 1 / step)
    page.goto(f"{serve(tmp_path / 'runs')}/#/runs")
    expect(row(page, "job")).to_contain_text("100 (mirror: 50)")
    page.goto(serve(url))
    expect(chart(page)).to_be_visible()
