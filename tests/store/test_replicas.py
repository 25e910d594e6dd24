"""Several services on one Redis."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count, cycle

import httpx
import pytest

from stallhorn.engine.inputs import Silenced
from tests.support.events import event
from tests.support.waiting import wait_until

LEASE = "{stallhorn}:lease"
ONLY_THE_PAGER = [{"match": {"kind": "failure"}, "to": "oncall"}]


@pytest.fixture
def pair(serve, redis):
    """The leader, and its follower."""
    leader = serve(redis=redis.url, routes=ONLY_THE_PAGER)
    wait_until(lambda: leader.leads, "the first to lead")
    return leader, serve(redis=redis.url, routes=ONLY_THE_PAGER)


def test_a_killed_leaders_unconfirmed_page_is_resolved_by_the_next_even_under_a_silence(pair, redis, pagerduty):
    leader, follower = pair
    pagerduty.fail_next("hang")
    follower.send(event("failure"))
    pagerduty.wait_for(lambda: pagerduty.requests)
    leader.kill()
    # A follower asks for the lease several times a second, so this is what a takeover waits for.
    assert redis.client.pttl(LEASE) <= 4000
    pagerduty.release()
    follower.store.append(Silenced("quiet", {"dag": "orders"}, 3600.0, "on-call", ""))
    follower.send(event("success", try_number=2))
    follower.settle()
    assert [page.state for page in pagerduty.pages] == ["resolved"]


def test_a_frozen_leaders_late_pages_are_resolved_again_with_or_without_a_reply(pair, pagerduty):
    leader, follower = pair
    dags = ("answered", "unanswered")
    pagerduty.fail_next("hang", 2)
    follower.send(*(event("failure", dag) for dag in dags))
    pagerduty.wait_for(lambda: len(pagerduty.requests) == 2)
    leader.freeze()
    follower.send(*(event("success", dag, try_number=2) for dag in dags))
    follower.settle()
    assert [page.state for page in pagerduty.pages] == ["resolved"] * 2

    pagerduty.requests[0].fault = "drop"
    pagerduty.release()
    pagerduty.wait_for(lambda: len(pagerduty.open_alerts) == 2)
    leader.thaw()
    pagerduty.wait_for(lambda: not pagerduty.open_alerts)
    wait_until(lambda: not leader.leads, "the old leader to stand down")
    follower.settle()
    assert len(pagerduty.pages) == 4


def test_a_page_is_resolved_when_the_old_leader_reports_it_while_the_new_one_is_sending_it(pair, pagerduty):
    leader, follower = pair
    pagerduty.fail_next("hang", 2)
    follower.send(event("failure"))
    pagerduty.wait_for(lambda: pagerduty.requests)
    leader.freeze()
    pagerduty.release()
    follower.send(event("success", try_number=2))
    pagerduty.wait_for(lambda: len(pagerduty.requests) == 2, 30)
    leader.thaw()
    wait_until(lambda: "deliver" in leader.output.partition("decides and delivers")[2], "the old leader's report")
    pagerduty.release()
    follower.settle()
    assert [page.state for page in pagerduty.pages] == ["resolved"]


def test_a_rolling_restart_under_load_loses_no_event(pair, pagerduty):
    accepted, is_over = [], threading.Event()

    def keep_posting():
        replicas = cycle(pair)
        for number in count():
            while not is_over.wait(0.02):
                with suppress(httpx.TransportError):
                    if next(replicas).post(event("failure", map_index=number)).status_code == 202:
                        accepted.append(number)
                        break
            else:
                return

    with ThreadPoolExecutor(1) as threads:
        posting = threads.submit(keep_posting)
        try:
            for replica in pair:
                target = len(accepted) + 10
                wait_until(lambda target=target: len(accepted) > target, "more events")
                assert replica.stop() == 0
                replica.start()
        finally:
            is_over.set()
        posting.result()
    assert {each.event.map_index for each in pair[0].settle().problems.values()} >= set(accepted)
    assert len(pagerduty.pages) == 1


def test_a_follower_takes_over_whole_after_the_journal_was_rewritten(pair, redis, pagerduty):
    leader, follower = pair
    leader.send(event("failure", "early"))
    leader.settle()
    ((first_commit, _),) = redis.client.xrange("{stallhorn}:journal", count=1)
    follower.freeze()
    leader.send(*(event("failure", "bulky", map_index=n, reason=secrets.token_hex(1900)) for n in range(700)))
    wait_until(lambda: not redis.client.xrange("{stallhorn}:journal", first_commit, first_commit), "a rewrite")
    follower.thaw()
    leader.stop()
    follower.send(event("success", "early", try_number=2))
    assert len(follower.settle().problems) == 701
    assert [page.state for page in pagerduty.pages] == ["resolved", "triggered"]
