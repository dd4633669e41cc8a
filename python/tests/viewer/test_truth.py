"""What the viewer says of runs that are damaged, broken, forked, live or of several ranks."""

import json
import math
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from test_curves import KILLED, chart, row, train

import lastgood

expect = pytest.importorskip("playwright.sync_api", reason="the viewer's tests need playwright").expect


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "lastgood", *map(str, arguments)], capture_output=True, text=True)


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)


def point(page, share, height=0.5):
    box = chart(page).locator(".u-over").bounding_box()
    return box["x"] + box["width"] * share, box["y"] + box["height"] * (1 - height)


def tab(page, name):
    return page.get_by_role("navigation", name="Views").get_by_role("link", name=name)


def test_damage_shows_everywhere_and_also_when_it_comes_later(page, serve, tmp_path):
    for name in ("early", "late"):
        train(tmp_path / name, float)
    with lastgood.open(tmp_path / "packless") as run:
        run.log(1, {"loss": 1.0})
        run.commit(1, {"weights": np.arange(100_000.0)})
    flip(tmp_path / "early" / "journal")
    url = serve(tmp_path)
    page.goto(f"{url}/#/runs")
    expect(row(page, "early")).to_contain_text("damaged")
    expect(row(page, "late")).to_contain_text("finished")
    flip(tmp_path / "late" / "journal")
    for pack in (tmp_path / "packless" / "packs").iterdir():
        pack.unlink()
    expect(page.get_by_label("Status")).to_contain_text("damaged (3)")
    listed = command("ls", tmp_path, "--json")
    assert (listed.returncode, [it["status"] for it in json.loads(listed.stdout)["runs"]]) == (1, ["damaged"] * 3)

    page.goto(f"{url}/#/curves?run=late")
    expect(page.get_by_role("alert")).to_contain_text("late is damaged")
    expect(page.get_by_text("No scalars yet")).to_have_count(0)
    page.goto(f"{url}/#/curves?run=packless")
    expect(chart(page)).to_have_accessible_name("loss, last 1 at step 1")


def test_the_list_marks_a_nan_ranks_by_the_best_and_shows_a_config(page, serve, tmp_path):
    names = [f"a-sweep-with-a-very-long-name-over-several-settings-that-ends-in-seed{seed}" for seed in (1, 2)]
    train(tmp_path / names[0], lambda step: abs(step - 50) + 1, config={"seed": 8234567890123456789, "lr": 0.5})
    train(tmp_path / names[1], lambda step: 5 if step < 60 else math.nan, config={"seed": 2**64 + 1, "lr": 0.5})
    with lastgood.open(tmp_path / "wide") as run:
        run.log(1, {f"a/loss{index}": 0.0 for index in range(9)})
    page.goto(f"{serve(tmp_path)}/#/runs?sort=scalar:loss&values=min")
    expect(row(page, names[1])).to_contain_text("finished NaN from 60")
    assert "finished, NaN from 60" in command("ls", tmp_path).stdout
    expect(page.get_by_role("columnheader", name="loss", exact=True)).to_have_attribute("aria-sort", "ascending")
    expect(row(page, names[0])).to_contain_text("8234567890123456789")
    expect(page.get_by_role("rowheader")).to_have_text([*names, "wide"])
    assert page.get_by_role("rowheader").first.evaluate("cell => cell.scrollWidth <= cell.clientWidth")

    page.get_by_label("Status").select_option("NaN")
    expect(page.get_by_role("rowheader")).to_have_text(names[1:])
    expect(page.get_by_role("columnheader", name="lr", exact=True)).to_be_visible()
    page.get_by_role("checkbox", name=names[1]).check()
    tab(page, "Overview").click()
    expect(page.get_by_role("region", name="Config").get_by_role("cell")).to_have_text([str(2**64 + 1), "0.5"])


def test_headings_stay_back_keeps_the_place_and_tabs_keep_the_run(page, serve, tmp_path):
    for number in range(45):
        train(tmp_path / f"run{number}", float, steps=1)
    page.goto(f"{serve(tmp_path)}/#/runs")
    expect(row(page, "run44")).to_contain_text("KiB")
    page.get_by_role("link", name="run44").scroll_into_view_if_needed()
    expect(page.get_by_role("columnheader", name="Status")).to_be_in_viewport()
    page.get_by_role("link", name="run44").click()
    expect(chart(page)).to_be_visible()
    page.go_back()
    expect(page.get_by_role("link", name="run44")).to_be_in_viewport()

    for name in ("run40", "run41"):
        page.get_by_role("checkbox", name=f"Select {name}").check()
    tab(page, "Resources").click()
    expect(page.get_by_label("Run", exact=True)).to_have_value("run41")
    page.get_by_label("Run", exact=True).select_option("run7")
    tab(page, "Curves").click()
    expect(page).to_have_url(re.compile(r"#/curves\?run=run7$"))


def test_a_hung_server_a_link_and_a_served_run_are_named(page, serve, tmp_path):
    train(tmp_path / "elsewhere", float)
    page.goto(f"{serve(tmp_path / 'elsewhere')}/#/runs")
    expect(row(page, "elsewhere")).to_contain_text("KiB")
    with lastgood.open(tmp_path / "runs" / "job"):
        (tmp_path / "runs" / "linked").symlink_to(tmp_path / "elsewhere")
        page.goto(f"{serve(tmp_path / 'runs')}/#/runs")
        expect(page.get_by_role("note")).to_contain_text("linked is left out")
        expect(row(page, "job")).to_contain_text("live")
        os.kill(serve.servers[-1].pid, signal.SIGSTOP)
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        expect(row(page, "job")).to_contain_text("unknown")
        os.kill(serve.servers[-1].pid, signal.SIGCONT)
        expect(row(page, "job")).to_contain_text("live")


def test_a_zoom_follows_a_live_run_and_a_late_value_shows(page, serve, tmp_path):
    with lastgood.open(tmp_path / "job") as run:
        for step in range(1, 102):
            run.log(step, {"loss": step})
        page.goto(serve(tmp_path))
        expect(chart(page)).to_have_accessible_name("loss, last 101 at step 101")
        for key in ("+", "ArrowRight", "ArrowRight"):
            chart(page).press(key)
        expect(chart(page)).to_have_accessible_name("loss, steps 52 to 102, last 101 at step 101")
        run.log(150, {"loss": 7.0})
        expect(chart(page)).to_have_accessible_name("loss, steps 100 to 150, last 7 at step 150")
        run.log(120, {"loss": math.inf})
        expect(chart(page)).to_have_accessible_name(re.compile("inf at step 120$"))


def test_a_link_keeps_the_runs_and_their_colours(page, serve, tmp_path):
    def colours():
        boxes = page.get_by_role("listitem").get_by_role("checkbox", checked=True)
        return boxes.evaluate_all("all => all.map(it => [it.ariaLabel, it.style.accentColor])")

    # These three names ask for the same colour.
    for name in "aku":
        train(tmp_path / name, float, steps=2)
    page.goto(serve(tmp_path))
    expect(chart(page)).to_be_visible()
    opening = page.url, colours()
    train(tmp_path / "newer", float, steps=2)
    expect(page.get_by_role("checkbox", name="newer")).to_be_checked()
    for name in ("newer", "a", "k", "u"):
        page.get_by_role("checkbox", name=name, exact=True).uncheck()
    expect(page.get_by_text("No run to draw")).to_be_visible()
    for name in "ua":
        page.get_by_role("checkbox", name=name, exact=True).check()
    expect(chart(page)).to_have_accessible_name(re.compile("a: .* u: "))
    for link, expected in (page.url, colours()), opening:
        page.goto("about:blank")
        page.goto(link)
        expect(chart(page)).to_be_visible()
        assert colours() == expected and len({colour for _, colour in expected}) == len(expected)


def test_an_abandoned_attempt_is_read_and_a_fork_lacks_its_parents_crash(page, serve, tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "parent"])
    with pytest.warns(lastgood.RunWarning):
        train(tmp_path / "parent", lambda step: 1.0)
    with lastgood.open(tmp_path / "parent", readonly=True) as run:
        run.fork(tmp_path / "fork", 50)
    train(tmp_path / "fork", float)
    url = serve(tmp_path)
    page.goto(f"{url}/#/curves?run=fork")
    expect(chart(page).locator("[data-kind=fork]")).to_be_visible()
    expect(chart(page).locator("[data-kind=crash]")).to_have_count(0)

    page.goto(f"{url}/#/curves?run=parent&abandoned=1")
    expect(chart(page)).to_have_accessible_name(re.compile("abandoned up to step 70"))
    page.mouse.move(*point(page, 63 / 99, 0.05))
    expect(page.get_by_role("row", name="abandoned attempt 1")).to_contain_text("0.015625")
    page.mouse.click(*point(page, 63 / 99, 0.05))
    expect(page).to_have_url(re.compile(r"debugger\?run=parent&step=64&attempt=1"))


def test_a_click_opens_what_the_readout_names(page, serve, tmp_path):
    train(tmp_path / "healthy", lambda step: 1.0, steps=3000)
    train(tmp_path / "broken", lambda step: 2.0 if step < 1500 else math.nan, steps=3000)
    page.goto(f"{serve(tmp_path)}/#/curves?from=1&to=2999")
    expect(chart(page)).to_have_accessible_name(re.compile("broken: .* healthy: "))
    x, y = point(page, 0.8, 0.06)
    page.mouse.click(x, y)
    page.wait_for_timeout(450)
    page.mouse.click(x, y)
    expect(chart(page)).to_have_accessible_name(re.compile("^loss, broken: "))
    page.wait_for_timeout(900)
    x, y = point(page, 0.8, 0.06)
    page.mouse.move(int(x) + 0.6, y)
    step = re.search(r"debug step (\d+)", page.get_by_role("status").inner_text())[1]
    page.mouse.click(int(x) + 0.6, y)
    expect(page).to_have_url(re.compile(rf"debugger\?run=broken&step={step}$"))


def test_every_digit_spike_and_step_can_be_read_and_omissions_are_said(page, serve, tmp_path):
    with lastgood.open(tmp_path / "long") as run:
        for step in range(1, 20_001):
            run.log(step, {"loss": {12_345: 50.0, 2: -1.0, 20_000: 0.99995}.get(step, float(np.float32(1 / 3)))})
    url = serve(tmp_path)
    page.goto(url)
    expect(chart(page)).to_have_accessible_name("loss, last 0.99995 at step 20000")
    x, y = point(page, 12_345 / 20_000, 0.9)
    page.mouse.move(x + 2, y)
    expect(chart(page).get_by_role("cell").last).to_have_text("12345")
    for step in range(12_346, 12_350):
        chart(page).press(".")
        expect(chart(page).get_by_role("cell").last).to_have_text(str(step))
    expect(page.get_by_role("status")).to_contain_text("0.33333334")
    page.get_by_role("button", name="Log scale").click()
    expect(chart(page)).to_contain_text("leaves out the values of 0 or less")
    page.goto(f"{url}/#/curves?from=30000&to=40000")
    expect(chart(page)).to_contain_text("There are no values in steps 30000 to 40000")


RANKS = """
import math, sys, torch.distributed as dist, lastgood
dist.init_process_group("gloo")
with lastgood.open(sys.argv[1]) as run:
    for step in run.loop({}, 20, commit_every=5):
        run.log(step, {"loss": math.nan if run.rank == 1 and step > 11 else 1 / step})
"""


def test_a_ranks_nan_is_marked_on_its_own_line(page, serve, tmp_path):
    (tmp_path / "job.py").write_text(RANKS)
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    subprocess.run([sys.executable, *torchrun, tmp_path / "job.py", tmp_path / "job"], check=True)
    page.goto(serve(tmp_path))
    expect(page.get_by_role("list", name="First hits")).to_contain_text("on rank 1")
    expect(chart(page)).to_have_accessible_name("loss, last 0.05 at step 20")
    expect(chart(page).get_by_role("link")).to_have_count(0)
    page.get_by_label("Rank").select_option("1")
    chart(page).get_by_role("link").click()
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("loss at step 12 on rank 1")
    expect(page.get_by_role("region", name="Verdict")).to_contain_text(re.compile(r"lastgood rerun \S+job --trace"))


def test_a_rollback_is_marked(page, serve, tmp_path):
    faults = [7]
    with lastgood.open(tmp_path / "job") as run, pytest.warns(lastgood.RunWarning, match="going back"):
        for step in run.loop({}, 10, commit_every=2, guard="loss"):
            run.log(step, {"loss": math.nan if step in faults and faults.pop() else 1.0})
    page.goto(serve(tmp_path))
    expect(chart(page).locator("[data-kind=rollback]")).to_have_count(1)


def test_a_phone_has_every_tab_and_reads_by_a_tap(browser, serve, tmp_path):
    if browser.browser_type.name == "firefox":
        pytest.skip("Playwright cannot tap in a stock Firefox")
    with lastgood.open(tmp_path / "job") as run:
        for step in run.loop({}, 20, commit_every=5):
            run.record(step, {"encoder.layers.0.attention.output": np.full(3, step if step < 18 else np.nan)})
            run.log(step, {"loss": 0.25})
    with browser.new_context(viewport={"width": 360, "height": 740}, has_touch=True) as phone:
        page = phone.new_page()
        page.goto(serve(tmp_path))
        chart(page).tap()
        expect(page.get_by_role("status")).to_contain_text("0.25")
        page.get_by_role("status").get_by_role("link", name="Debug step").tap()
        expect(page.get_by_role("table", name="Statistics")).to_be_visible()
        for name in ("Debugger", "Overview", "Resources", "Runs", "Curves"):
            expect(tab(page, name)).to_be_in_viewport(ratio=1)
            tab(page, name).tap()
            expect(tab(page, name)).to_have_attribute("aria-current", "page")
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, name
