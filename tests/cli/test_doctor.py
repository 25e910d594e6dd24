import json

import pytest
from redis import Redis

from tests.support.events import rules_with, write_rules
from tests.support.service import stallhorn
from tests.support.stand_in import free_port


@pytest.fixture
def doctor(tmp_path, slack, pagerduty):
    def run(*options, **sections):
        rules = write_rules(tmp_path / "rules.yaml", rules_with(slack, pagerduty, **{"airflows": {}} | sections))
        done = stallhorn("doctor", "--config", rules, "--data-dir", tmp_path / "data", "--json", *options)
        found = json.loads(done.stdout)
        assert done.returncode == bool(found["failed"])
        return {each["subject"]: f"{each['status']}: {each['detail']}" for each in found["checks"]}

    return run


def test_a_sound_setup_passes_with_nothing_sent_or_stored(doctor, slack, pagerduty, tmp_path):
    found = doctor()
    assert found.keys() == {"rules", "Redis", "receiver alerts", "receiver team", "receiver oncall"}
    assert all(each.startswith("ok") for each in found.values()), found
    assert "is installed, and starts" in found["Redis"]
    assert not (slack.posted("#alerts") or pagerduty.pages or (tmp_path / "data").exists())


def test_a_test_notification_goes_only_to_those_named_and_is_resolved(doctor, slack, pagerduty):
    doctor("--send-test", "oncall", "--send-test", "team")
    assert [page.actions for page in pagerduty.pages] == [["trigger", "resolve"]]
    assert "nothing is wrong" in slack.posted("#team")[0].text and not slack.posted("#alerts")


def test_each_fault_is_named_and_hides_no_other(doctor, slack):
    found = doctor(
        *("--redis", f"redis://:hunter2@127.0.0.1:{free_port()}"),
        receivers={"team": slack.section("#team") | {"token": "xoxb-revoked"}},
        airflows={"prod": {"url": f"http://127.0.0.1:{free_port()}", "version": 3}},
    )
    assert [name for name, each in found.items() if each.startswith("failed")] == [
        "Redis",
        "receiver team",
        "Airflow prod",
    ]
    assert "correct --redis" in found["Redis"] and "invalid_auth" in found["receiver team"]
    assert "hunter2" not in str(found) and "xoxb-revoked" not in str(found)


def test_a_missing_secret_is_named(doctor):
    found = doctor(receivers={"oncall": {"type": "pagerduty", "routing_key": "${NO_SUCH_KEY}"}})
    assert found["rules"].startswith("failed") and "NO_SUCH_KEY" in found["rules"]


def test_a_store_of_a_newer_format_is_reported_and_not_written_to(doctor, redis):
    with Redis.from_url(redis.url) as client:
        client.hset("{stallhorn}:meta", "format", 999)
        before = client.info("persistence")["rdb_changes_since_last_save"]
        assert "upgrade Stallhorn" in doctor("--redis", redis.url)["Redis"]
        assert client.info("persistence")["rdb_changes_since_last_save"] == before


def test_the_embedded_redis_of_a_running_service_is_the_one_checked(serve):
    service = serve(airflows={})
    assert "ok    Redis: embedded, and running in" in service.cli("doctor").stdout
