import pytest

from tests.pages.helpers import SCREENS, watched_page
from tests.support.browser import chromium
from tests.watcher.stand_in import AirflowStandIn


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(params=SCREENS)
def page(browser, request):
    """At phone width, and at desktop width."""
    with watched_page(browser, request.param) as opened:
        yield opened


@pytest.fixture
def phone(browser):
    with watched_page(browser, "phone") as opened:
        yield opened


@pytest.fixture
def airflow():
    with AirflowStandIn() as stand_in:
        yield stand_in
