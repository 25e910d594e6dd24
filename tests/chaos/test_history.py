"""The checker can fail, in each way that it should."""

import pytest

from tests.chaos.history import Fault, History, PagerCall, Post, Story, broken_promises

TRIGGER, RESOLVE = PagerCall(1, "pager", "a", "trigger", "orders"), PagerCall(11, "pager", "a", "resolve")
LATE_TRIGGER, LATE_RESOLVE = TRIGGER._replace(at=21), RESOLVE._replace(at=22)
POST = Post(1, "#team", "orders", is_resolved=True)
FREEZE = Fault("freeze", 0, 20)


def findings(**changes):
    sound = {"accepted": {"event"}, "stored": {"event"}, "pager_calls": [TRIGGER, RESOLVE], "posts": [POST]}
    history = History([Story("orders", "#team", "pager", mended_at=10)], **sound | changes)
    return [each.partition(":")[0] for each in broken_promises(history)]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"pager_calls": [TRIGGER, TRIGGER, RESOLVE, RESOLVE]},
        {"pager_calls": [TRIGGER, RESOLVE, LATE_TRIGGER, LATE_RESOLVE], "faults": [FREEZE]},
        {"posts": [POST._replace(reply_was_lost=True, is_resolved=False), POST._replace(at=9)]},
        {"posts": [POST, POST._replace(at=9)], "faults": [Fault("kill", 1.1, 2)]},
    ],
)
def test_what_is_allowed_passes(changes):
    assert findings(**changes) == []


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"stored": set()}, ["lost"]),
        ({"pager_calls": []}, ["no page"]),
        ({"pager_calls": [TRIGGER._replace(routing_key="other")]}, ["stray page", "no page"]),
        ({"pager_calls": [TRIGGER]}, ["left open"]),
        ({"pager_calls": [RESOLVE, TRIGGER]}, ["resolve before its trigger", "left open"]),
        ({"pager_calls": [TRIGGER, RESOLVE._replace(at=5)]}, ["resolved while still failing"]),
        ({"pager_calls": [TRIGGER, RESOLVE, LATE_TRIGGER, LATE_RESOLVE]}, ["doubled page"]),
        ({"pager_calls": [TRIGGER, RESOLVE, LATE_TRIGGER], "faults": [FREEZE]}, ["left open"]),
        (
            {"pager_calls": [TRIGGER, RESOLVE, LATE_TRIGGER._replace(key="b")], "faults": [FREEZE]},
            ["doubled page", "left open"],
        ),
        ({"posts": []}, ["no post"]),
        ({"posts": [POST, POST._replace(channel="#alerts")]}, ["stray post"]),
        ({"posts": [POST._replace(is_resolved=False)]}, ["left open"]),
        ({"posts": [POST, POST._replace(at=9)]}, ["doubled post"]),
        ({"open_incidents": ["a"]}, ["left open"]),
    ],
)
def test_each_broken_promise_is_named(changes, expected):
    assert findings(**changes) == expected
