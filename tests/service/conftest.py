from types import SimpleNamespace

import pytest

from tests.support.events import AIRFLOW_URL, rules_with
from tests.support.pagerduty import PagerDutyStandIn
from tests.support.service import Stallhorn


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One service for a file's tests, which keep apart by their DAGs' names. Only pages leave it."""
    with PagerDutyStandIn() as pagerduty:
        rules = rules_with(
            None,
            pagerduty,
            receivers={"alerts": {"type": "console"}, "team": {"type": "console"}},
            airflows={
                "prod": {"url": AIRFLOW_URL, "version": 3},
                "dev": {"url": "https://dev.example.com", "version": 3, "token": "old-dev-token,new-dev-token"},
            },
            grouping={"max_pages": 1000},
        )
        with Stallhorn(tmp_path_factory.mktemp("shared"), rules) as service:

            def pages(dag):
                service.settle()
                return [each for each in pagerduty.pages if each.payload.get("component") == dag]

            yield SimpleNamespace(service=service, pages=pages)
