"""The system's Chromium, driven by Playwright and kept to loopback.

with chromium() as browser, new_page(browser, viewport={"width": 390, "height": 844}) as page:
    page.goto(url)

Playwright's sync API runs an event loop on the calling thread, so no async test can run there until the `with` ends.
"""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

TIMEOUT_MS = 90_000
_ELSEWHERE = re.compile(r"^(?!\w+://(?:127\.0\.0\.1|localhost)(?::\d+)?/)")
# Routing sees only a page's requests. This stops the browser's own as well.
_ONLY_LOOPBACK = ("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost")


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        raise RuntimeError("Chromium is not on PATH. On Debian: apt-get install chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_ONLY_LOOPBACK) as it,
    ):
        yield it


@contextmanager
def new_page(browser, **options):
    """A page with cookies of its own. `options` go to `new_context`, and `page.blocked` lists refused URLs."""

    def refuse(route):
        page.blocked.append(route.request.url)
        route.abort()

    with browser.new_context(**{"viewport": {"width": 1440, "height": 1000}} | options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.route(_ELSEWHERE, refuse)
        page = context.new_page()
        page.blocked = []
        yield page
