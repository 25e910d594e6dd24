"""python -m tests.store.make_fixture

Runs the service through a short night, and keeps its store as `format-N.json`. Once a format is released its file is
never made again: every later Stallhorn must open it.
"""

import base64
import json
import tempfile
from pathlib import Path

import msgspec

from stallhorn.engine import inputs
from stallhorn.events.model import Event
from stallhorn.store.codec import FORMAT_VERSION
from tests.support.events import event, rules_with
from tests.support.pagerduty import PagerDutyStandIn
from tests.support.redis_server import RedisServer
from tests.support.service import Stallhorn
from tests.support.slack import SlackStandIn

FOLDER = Path(__file__).parent
# So long that nothing in the fixture expires before it is opened.
AGES = "3650d"
TERMS = {"grouping": {"close_after": AGES}, "limits": {"history": AGES, "unrepaired": AGES}}
STORM = "OperationalError: could not connect to db.example.com"


def named_fields(record):
    """Records are stored as arrays, so only the names show that a field has kept its place."""
    return json.loads(msgspec.json.encode({"type": type(record).__name__} | msgspec.structs.asdict(record)))


def _live_through_a_night(service):
    service.send(
        event("failure", "orders", at=1, try_number=3, max_tries=2, error="KeyError: 'sku'", tags=["tier1"]),
        event("failure", "orders", None, at=2),
        event("retry", "feed", at=3),
        event("success", "feed", "other", at=3, try_number=2),
        event("deadline", "report", None, at=4),
        *(event("failure", f"storm_{number}", at=5, error=STORM, map_index=number) for number in range(3)),
    )
    incident = next(each.incident for each in service.settle().problems.values() if each.event.dag_id == "report")
    service.store.append(inputs.Acted("ack", incident, "on-call", "api"))
    service.store.append(inputs.Silenced("quiet", {"dag": "noisy*"}, 3650 * 86400.0, "on-call", "a migration"))
    service.store.append(inputs.Bookmarked("fixture", 1.0))
    service.settle()


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        SlackStandIn() as slack,
        PagerDutyStandIn() as pagerduty,
        RedisServer(folder) as redis,
    ):
        with Stallhorn(folder, rules_with(slack, pagerduty, **TERMS), redis=redis.url) as service:
            _live_through_a_night(service)
            service.stop()
            # What is left for whoever opens it to decide.
            undecided = msgspec.convert(event("failure", "undecided", at=6, airflow="prod"), Event)
            service.store.append(inputs.Events([undecided]))
            records = [named_fields(each) for each in service.store.state().records()]

        def text(fields):
            return {name.decode(): base64.b64encode(value).decode() for name, value in fields.items()}

        streams = {name: redis.client.xrange(f"{{stallhorn}}:{name}") for name in ("log", "journal")}
        fixture = {
            "hashes": {"meta": text(redis.client.hgetall("{stallhorn}:meta"))},
            "streams": {name: {each.decode(): text(it) for each, it in entries} for name, entries in streams.items()},
            "records": records,
        }
    (FOLDER / f"format-{FORMAT_VERSION}.json").write_text(json.dumps(fixture, indent=1) + "\n")


if __name__ == "__main__":
    main()
