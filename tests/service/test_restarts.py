import signal
from math import inf

from tests.support.events import event
from tests.support.waiting import wait_until


def test_sixty_accepted_failures_page_after_an_outage_and_a_kill_and_resolve_once_after_another(serve, pagerduty):
    console = {"alerts": {"type": "console"}}
    service = serve(grouping={"max_pages": 100}, receivers=console)
    dags = [f"dag_{number}" for number in range(60)]
    pagerduty.fail_next("500", inf)
    service.send(*(event("failure", dag) for dag in dags))
    service.kill()
    pagerduty.heal()
    service.start().settle()
    assert sorted(page.payload["component"] for page in pagerduty.pages) == sorted(dags)

    service.kill()
    assert service.start().post(event("failure", dags[0])).json()["duplicates"] == 1
    service.send(*(event("success", dag, try_number=2) for dag in dags))
    service.settle()
    assert len(pagerduty.pages) == 60
    assert {(page.state, page.actions.count("resolve")) for page in pagerduty.pages} == {("resolved", 1)}


def test_sigterm_lets_a_send_under_way_be_recorded(serve, slack):
    service = serve(receivers={"team": slack.webhook_section("#team")})
    slack.fail_next("hang")
    service.send(event("deadline", task=None))
    slack.wait_for(lambda: slack.requests)
    service.process.send_signal(signal.SIGTERM)
    wait_until(lambda: "stopping" in service.output, "the service to begin its stop")
    slack.release()
    assert service.process.wait(30) == 0
    assert not (service.folder / "data/redis/redis.sock").exists()
    service.start().settle()
    assert len(slack.posted("#team")) == 1


def test_a_held_page_leaves_after_a_restart_unless_it_was_mended(serve, pagerduty):
    service = serve(routes=[{"match": {"kind": "failure"}, "to": "oncall", "after": "2s"}])
    service.send(event("failure", "broken"), event("failure", "mended"), event("success", "mended", try_number=2))
    service.settle()
    service.stop()
    service.start()
    pagerduty.wait_for(lambda: pagerduty.pages)
    service.settle()
    assert [(page.payload["component"], page.actions) for page in pagerduty.pages] == [("broken", ["trigger"])]
