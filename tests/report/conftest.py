"""Chromium, and the ways in which a page gets there: as a file, or from a plain web server on loopback."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from matrix_bisect.report import html
from report import sample_results as samples

# Browsers trust 127.0.0.1 as they do https. Under this name, loopback is like any other plain http server.
HOST = "report.test"
ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND",
]


class QuietHandler(SimpleHTTPRequestHandler):
    """What `python -m http.server` runs."""

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium")
    assert chromium, "these tests need Chromium: apt-get install chromium fonts-dejavu-core"
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=ARGUMENTS)
        yield browser
        browser.close()


@pytest.fixture
def served(tmp_path):
    """The address of the test's folder over http."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


@pytest.fixture
def open_page(browser, tmp_path, served):
    """Opens a file of the test's folder. Any test fails if its page logs an error or asks for anything elsewhere."""
    tabs, troubles = [], []

    def open_page(name, *, over="file", width=1280, **options):
        folder = {"file": tmp_path.as_uri(), "http": served}[over]
        tab = browser.new_page(viewport={"width": width, "height": 900}, **options)
        tabs.append(tab)
        tab.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        tab.on("pageerror", lambda error: troubles.append(error))
        tab.on("request", lambda request: request.url.startswith(f"{folder}/") or troubles.append(request.url))
        tab.goto(f"{folder}/{name}")
        return tab

    yield open_page
    for tab in tabs:
        tab.close()
    assert troubles == []


@pytest.fixture
def visit(open_page, tmp_path):
    """Opens a result, as one page or as a site."""

    def visit(result, *, site=False, **options):
        if site:
            cells = result.cells if result.kind == "sweep" else ()
            html.write_site(tmp_path, result, samples.history(cells, html.MOST_NIGHTS + 1))
        else:
            (tmp_path / "index.html").write_text(html.page(result), encoding="utf-8")
        return open_page("index.html", **options)

    return visit
