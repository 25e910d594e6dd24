import json
from base64 import b64decode

import pytest

from stallhorn.store.codec import FORMAT_VERSION
from tests.store.make_fixture import FOLDER, TERMS, named_fields
from tests.support.events import event, rules_with
from tests.support.service import Stallhorn
from tests.support.store import Store


def restore(redis, version):
    fixture = json.loads((FOLDER / f"format-{version}.json").read_text())
    for name, fields in fixture["hashes"].items():
        redis.client.hset(f"{{stallhorn}}:{name}", mapping={key: b64decode(it) for key, it in fields.items()})
    for name, entries in fixture["streams"].items():
        for entry, fields in entries.items():
            redis.client.xadd(f"{{stallhorn}}:{name}", {key: b64decode(it) for key, it in fields.items()}, entry)
    return fixture


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_store_of_each_format_opens_whole_and_goes_on(version, redis, serve, pagerduty):
    fixture, store = restore(redis, version), Store(redis.url)
    assert len(store.inputs()) == len(fixture["streams"]["log"])
    for then, now in zip(fixture["records"], map(named_fields, store.state().records()), strict=True):
        assert {name: now[name] for name in then} == then

    service = serve(redis=redis.url, **TERMS)
    service.send(event("failure", "noisy"), event("success", "orders", try_number=4))
    state = service.settle()
    assert [page.payload["component"] for page in pagerduty.pages] == ["undecided"]
    assert [each.outcome for each in state.problems.values() if each.event.dag_id == "orders"][:1] == ["repaired"]


def test_a_newer_store_is_refused_and_left_whole(tmp_path, redis, slack, pagerduty):
    restore(redis, FORMAT_VERSION)
    redis.client.hset("{stallhorn}:meta", "format", FORMAT_VERSION + 1)
    writes = redis.client.info("persistence")["rdb_changes_since_last_save"]
    said = Stallhorn(tmp_path, rules_with(slack, pagerduty), redis=redis.url).refusal_to_start()
    assert "Nothing was changed: upgrade Stallhorn" in said
    assert redis.client.info("persistence")["rdb_changes_since_last_save"] == writes
    assert not pagerduty.requests


def test_a_running_service_ends_when_a_newer_one_upgrades_the_store(serve, redis):
    service = serve(redis=redis.url)
    redis.client.hset("{stallhorn}:meta", "format", FORMAT_VERSION + 1)
    assert service.process.wait(30) == 1
    assert "upgrade Stallhorn" in service.output
