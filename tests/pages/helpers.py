import re
from contextlib import contextmanager

import httpx
from playwright.sync_api import expect

from tests.support.browser import new_page
from tests.support.service import ADMIN_TOKEN

SCREENS = {"phone": {"width": 360, "height": 740}, "desktop": {"width": 1280, "height": 800}}
SECTIONS = ("/", "/silences", "/unrepaired", "/deliveries", "/noise", "/rules")
HOSTILE = "\"'></title></pre><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}&amp;"

expect.set_options(timeout=30_000)


@contextmanager
def watched_page(browser, screen, **options):
    """Fails on any console error, dialog or request to another host. `page.tolerated` lists errors that are meant."""
    with new_page(browser, viewport=SCREENS[screen], **options) as page:
        page.set_default_timeout(30_000)
        faults, page.tolerated = [], []
        page.on("console", lambda said: said.type in ("error", "warning") and faults.append(said.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        yield page
        assert not [each for each in faults if not any(meant in each for meant in page.tolerated)]
        assert not page.blocked


def sign_in(page, url, name=""):
    page.goto(url)
    page.get_by_label("Your name").fill(name)
    page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    press(page, "Sign in")


def press(page, name, role="button"):
    """Presses something that leads to another page, and checks that page."""
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()
    check_layout(page)


def check_layout(page):
    """Nothing is wider than the screen, no text has become markup, and every field has a label."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
    assert not page.locator("body script, main img, [onerror], [style]").count(), page.url
    unlabelled = "(fields) => fields.filter((each) => !each.labels.length && !each.ariaLabel).length"
    assert not page.locator("input:not([type=hidden]), select").evaluate_all(unlabelled), page.url


def tab_to(page, name):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent.trim()").startswith(name):
            return
    raise AssertionError(f"Tab does not reach {name!r}")


def enter(page):
    with page.expect_navigation():
        page.keyboard.press("Enter")


def ask_for_updates(page):
    """As on coming back to the tab, which spares the wait for the next poll."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def client_of(service, **options):
    """With no token, and cookies of its own."""
    return httpx.Client(base_url=service.url, trust_env=False, timeout=30, **options)


def csrf_in(response):
    return re.search(r'name="csrf" value="(\w+)"', response.text)[1]


def post_token(client, token=ADMIN_TOKEN, **fields):
    return client.post("/sign-in", data={"csrf": csrf_in(client.get("/sign-in")), "token": token} | fields)
