from tests.support.events import AIRFLOW_URL, event


def test_the_three_routes_reach_their_receivers_and_a_rerun_resolves_the_page(serve, slack, pagerduty):
    service = serve()
    service.send(
        event("retry", "feed", "pull", error="ConnectionResetError: reset", max_tries=2),
        event("failure", try_number=3, max_tries=2, error="OperationalError: connection refused"),
        event("deadline", "report", None),
    )
    (page,) = pagerduty.wait_for(lambda: pagerduty.pages)
    assert page.summary == "orders.load failed on try 3 of 3: OperationalError: connection refused"
    run = "scheduled__2026-01-12T00%3A00%3A00%2B00%3A00"
    assert page.links[0] == f"{AIRFLOW_URL}/dags/orders/runs/{run}/tasks/load?try_number=3"
    slack.wait_for(lambda: len(slack.posted("#alerts")) == 2 and len(slack.posted("#team")) == 1)
    assert "report missed its deadline" in slack.posted("#team")[0].text

    service.send(event("success", try_number=4))
    pagerduty.wait_for(lambda: page.state == "resolved")
    slack.wait_for(lambda: any("Succeeded on try 4" in each.shown for each in slack.posted("#alerts")))
    assert page.actions == ["trigger", "resolve"]
