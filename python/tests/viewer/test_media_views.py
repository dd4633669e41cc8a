"""Media, groups, sweeps, the axis of time and the machine, in a browser."""

import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from test_curves import HOSTILE, chart, train
from test_debugger import region

import lastgood

expect = pytest.importorskip("playwright.sync_api", reason="the viewer's tests need playwright").expect


def test_media_are_side_by_side_follow_the_slider_and_stay_text(page, serve, tmp_path):
    for name, last in ("a", 3), ("b", 2):
        with lastgood.open(tmp_path / name) as run:
            for step in range(1, last + 1):
                image = lastgood.Image(np.zeros((4, step)), caption=HOSTILE)
                run.log(step, {"1": image, "2": f"{HOSTILE} {step}", "3": lastgood.Histogram([0, step])})
            run.log(
                1, {"4": lastgood.Table({HOSTILE: [10, np.nan, 9, 2**70]}), "5": lastgood.Audio(np.zeros(4000), 8000)}
            )
    page.goto(f"{serve(tmp_path)}/#/media")
    images = region(page, "1").get_by_role("img")
    for image, width in zip((images.first, images.last), (3, 2), strict=True):
        expect(image).to_have_js_property("naturalWidth", width)
    region(page, "1").get_by_role("slider").press("Home")
    page.reload()
    expect(images.first).to_have_js_property("naturalWidth", 1)
    expect(region(page, "2").locator("pre")).to_have_text([f"{HOSTILE} 3", f"{HOSTILE} 2"])
    region(page, "3").scroll_into_view_if_needed()
    expect(region(page, "3").get_by_role("img").first).to_have_accessible_name(re.compile("1 to 3.* from 0 to 3"))
    region(page, "4").scroll_into_view_if_needed()
    table = region(page, "4").get_by_role("table").first
    for expected in ["9", "10", str(2**70), "NaN"], [str(2**70), "10", "9", "NaN"]:
        table.get_by_role("button", name=HOSTILE).click()
        expect(table.get_by_role("cell")).to_have_text(expected)
    region(page, "5").scroll_into_view_if_needed()
    expect(region(page, "5").locator("audio").first).to_have_js_property("duration", 0.5)
    expect(page.locator("main img[src=x]")).to_have_count(0)


def test_only_the_media_on_screen_are_loaded(page, serve, tmp_path):
    with lastgood.open(tmp_path / "many") as run:
        for step in range(1, 21):
            run.log(step, {f"image/{index}": lastgood.Image(np.zeros((2, 2))) for index in range(100)})
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(f"{serve(tmp_path)}/#/media")
    for name in ("image/0", "image/99"):
        region(page, name).scroll_into_view_if_needed()
        expect(region(page, name).get_by_role("img")).to_have_js_property("naturalWidth", 2)
    assert sum("media/file" in url for url in fetched) < 12


def test_runs_are_grouped_and_a_sweep_is_charted(page, serve, tmp_path):
    for rate in (1, 10):
        for seed in range(3):
            train(tmp_path / f"{rate}-{seed}", lambda _, it=rate + seed**2: it, config={"lr": rate, "seed": seed})
    page.goto(serve(tmp_path))
    page.get_by_role("button", name="All", exact=True).click()
    page.get_by_label("Group by").select_option("lr")
    means = "loss, lr=1 (3 runs): last 2.667 at step 100; lr=10 (3 runs): last 11.67 at step 100"
    expect(chart(page)).to_have_accessible_name(means)
    chart(page).hover()
    expect(page.get_by_role("row", name="lr=10")).to_contain_text("10 to 14")

    page.get_by_role("link", name="Sweep").click()
    points = region(page, "loss against lr").get_by_role("link")
    expect(points).to_have_count(6)
    page.get_by_role("link", name="10-2: 14 at 10").click()
    expect(region(page, "Config").get_by_role("cell")).to_have_text(["10", "2"])
    expect(region(page, "Lineage and attempts")).to_contain_text("packages.numpy")


def test_a_job_outside_a_repository_is_shown_without_a_commit(page, serve, tmp_path):
    subprocess.run([sys.executable, "-c", "import lastgood; lastgood.open('job').resume({})"], cwd=tmp_path, check=True)
    page.goto(serve(tmp_path / "job"))
    page.get_by_role("link", name="Overview").click()
    expect(region(page, "Lineage and attempts")).to_contain_text("packages.numpy")
    expect(region(page, "Lineage and attempts")).not_to_contain_text("null")


def test_time_is_an_axis_and_the_machine_has_curves(page, serve, tmp_path):
    with lastgood.open(tmp_path / "job") as run:
        run.log(1, {"loss": 3.0})
        while not run.machine():
            time.sleep(0.05)
        for step in (2, 3):
            run.log(step, {"loss": 1 / step})
    page.goto(serve(tmp_path))
    expect(page.get_by_role("application")).to_have_count(1)
    page.get_by_label("X axis").select_option("time")
    expect(page).to_have_url(re.compile("axis=time"))
    chart(page).hover(position={"x": 700, "y": 190})
    expect(chart(page).get_by_role("cell").nth(-2)).to_have_text(re.compile(r"^[\d.]+ s$"))
    expect(chart(page).get_by_role("cell").last).to_have_text(re.compile("^[23]$"))
    page.get_by_role("link", name="Resources").click()
    expect(chart(page, "memory percent")).to_have_accessible_name(re.compile(r"last [\d.]+ at step [123]"))


@pytest.mark.slow
def test_the_image_example_shows_its_digits(page, serve, tmp_path):
    example = Path(__file__).parents[3] / "examples" / "images.py"
    subprocess.run([sys.executable, example, tmp_path, "--steps=50"], check=True)
    page.goto(f"{serve(tmp_path)}/#/media")
    expect(region(page, "eval/digits").get_by_role("img")).to_have_count(5)
    expect(region(page, "eval/digits").get_by_role("img").first).to_have_js_property("naturalWidth", 64)
