"""The real book, as `badgrad build` left it, served and opened in a real browser."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support import lacking


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        """Each page's thirty requests would bury a failure."""


@pytest.fixture(scope="module")
def built(request):
    if (folder := request.config.getoption("site")) is None:
        pytest.skip("needs the built book: run scripts/book, and pass --site=_build")
    assert Path(folder, "html/index.html").exists(), f"{folder} holds no built book"
    return Path(folder).resolve()


@pytest.fixture(scope="module")
def browser(built):
    from playwright.sync_api import sync_playwright  # The folder's other tests do without it.

    path = shutil.which("chromium") or shutil.which("google-chrome")
    if path is None:
        lacking("chromium on the PATH")
    with sync_playwright() as tool:
        yield tool.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def site(built):
    """The site's address. It is below the server's root, as on GitHub Pages."""
    handler = partial(QuietHandler, directory=built)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/html/"
        server.shutdown()


@pytest.fixture
def page(browser, site):
    with browser.new_context(base_url=site) as context:
        yield context.new_page()


@pytest.fixture
def phone(browser, site):
    screen = {"viewport": {"width": 390, "height": 844}, "has_touch": True}
    with browser.new_context(base_url=site, color_scheme="dark", **screen) as context:
        yield context.new_page()
