"""A real server and a real browser, for the viewer's tests."""

import os
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest


@pytest.fixture
def origins():
    """The addresses of the servers that this test started."""
    return set()


@pytest.fixture
def serve(origins):
    """`serve(folder, *flags)` starts `lastgood ui` and returns its URL, with no final slash. `serve.stop()` ends it."""
    binary = os.environ.get("LASTGOOD_BIN")
    command = [binary] if binary else [sys.executable, "-m", "lastgood"]
    servers = []

    def start(folder, *flags):
        server = subprocess.Popen(
            [*command, "ui", str(folder), "--port", "0", *flags],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        servers.append(server)
        printed = ""
        for line in server.stdout:
            printed += line
            if found := re.search(r"http://([\w.]+:\d+)", line):
                origins.add(found[1])
                return found[0]
        pytest.fail(f"the server did not start:\n{printed}")

    def stop():
        while servers:
            server = servers.pop()
            server.kill()
            server.communicate()

    start.stop, start.servers = stop, servers
    yield start
    stop()


@pytest.fixture(scope="session")
def browser():
    """Chromium, or Firefox under `make test-firefox`."""
    is_firefox = os.environ.get("LASTGOOD_BROWSER") == "firefox"
    names = ["firefox-esr"] if is_firefox else ["chromium", "chromium-browser"]
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"the viewer's tests need {names[0]} on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="the viewer's tests need playwright")
    api.expect.set_options(timeout=20_000)
    with api.sync_playwright() as playwright:
        kind, channel = (playwright.firefox, "moz-firefox") if is_firefox else (playwright.chromium, None)
        yield kind.launch(executable_path=program, channel=channel)


@pytest.fixture
def page(browser, serve, origins):
    """A tab that fails its test on an error in the console, or on a request to anything but the test's servers."""
    context = browser.new_context(viewport={"width": 1400, "height": 900})
    problems = []

    def console(message):
        # Chromium also logs each refusal by the API, which the page shows as a message of its own.
        refusal = message.text.startswith("Failed to load resource") and "/api/" in message.location["url"]
        if message.type == "error" and not refusal:
            problems.append(message.text)

    def request(request):
        if urlsplit(request.url).netloc not in origins:
            problems.append(f"a request to {request.url}")

    page = context.new_page()
    page.on("console", console)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", request)
    yield page
    context.close()
    assert problems == []


@pytest.fixture
def hold(page):
    """After `hold(pattern)`, requests whose URL has a match get no answer, as from a slow server."""
    held = []
    yield lambda pattern: page.route(re.compile(pattern), lambda route: held.append(route))
    for route in held:
        route.abort()
