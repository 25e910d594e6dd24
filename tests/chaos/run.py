"""One chaos run: three replicas on a Sentinel-managed Redis, under load and under faults."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from random import Random

from msgspec.structs import asdict

from stallhorn.store.errors import StoreUnavailableError
from tests.chaos import load
from tests.chaos.faults import Faults
from tests.chaos.history import History, PagerCall, Post
from tests.support.pagerduty import PagerDutyStandIn
from tests.support.redis_server import SentinelGroup
from tests.support.service import Stallhorn
from tests.support.slack import SlackStandIn
from tests.support.store import Store
from tests.support.waiting import wait_until

REPLICAS = 3
SENDERS = 4
EVENTS_A_SECOND = 800
MIN_LENGTH_S = 15
DRAIN_S = 120


class RecordingPagerDuty(PagerDutyStandIn):
    """Keeps calls in the order in which they took effect, which for one that hung is not that of arrival."""

    def __init__(self):
        super().__init__()
        self.acted_on = []

    def answer(self, request):
        body = request.body
        dag = body.get("payload", {}).get("component", "")
        self.acted_on.append(PagerCall(time.time(), body["routing_key"], body["dedup_key"], body["event_action"], dag))
        return super().answer(request)


def _posts(slack):
    lost = [request.body for request in slack.calls("chat.postMessage") if request.fault == "drop"]
    for message in slack.messages:
        named = re.search(r"broken_\d+_\d+", message.text)
        dag, is_resolved = named[0] if named else message.text, ":white_check_mark:" in message.markup
        yield Post(message.at, message.channel, dag, is_resolved, any(each is message.versions[0] for each in lost))


def _play(seed, senders, replicas, redis, stand_ins, length_s):
    is_over = threading.Event()
    faults = Faults(replicas, redis, stand_ins, is_over)
    with ThreadPoolExecutor(SENDERS + 3) as threads:
        makers = (faults.on_replicas, faults.on_redis, faults.on_receivers)
        harming = [threads.submit(each, Random(f"{seed} {each.__name__}")) for each in makers]
        sending = [threads.submit(each.run, [replica.url for replica in replicas], length_s) for each in senders]
        try:
            for each in sending:
                each.result()
        finally:
            is_over.set()
        for each in harming:
            each.result()
    return faults.done


def run(folder, seed, event_count):
    """The seed settles the events and the order of the faults. How they interleave is up to the machine."""
    senders = [load.Sender(n, Random(f"{seed} {n}"), -(-event_count // SENDERS)) for n in range(SENDERS)]
    history = History([story for sender in senders for story in sender.stories.values()])
    with ExitStack() as stack:
        slack, pagerduty = stack.enter_context(SlackStandIn()), stack.enter_context(RecordingPagerDuty())
        redis = stack.enter_context(SentinelGroup(folder, replicas=2, sentinels=3))
        rules, store = load.rules(slack, pagerduty), Store(redis.url)
        replicas = [Stallhorn(folder / f"replica-{n}", rules, redis=redis.url) for n in range(REPLICAS)]
        for replica in replicas:
            stack.callback(replica.start(wait=False).kill)
        for replica in replicas:
            replica.wait_until_ready()
        length_s = max(MIN_LENGTH_S, event_count / EVENTS_A_SECOND)
        history.faults = _play(seed, senders, replicas, redis, [slack, pagerduty], length_s)
        try:
            wait_until(
                lambda: time.sleep(1) or store.settled_state(), "the outbox to drain", DRAIN_S, StoreUnavailableError
            )
        except AssertionError as error:
            history.mishaps.append(str(error))
        # Stopping waits for any send that is still under way.
        history.mishaps += [f"{each.folder.name} ended with {code}" for each in replicas if (code := each.stop())]
        history.mishaps += [f"{each.folder.name} logged a traceback" for each in replicas if "Traceback" in each.output]
        history.mishaps += [*slack.violations, *pagerduty.violations, *(it for each in senders for it in each.mishaps)]
        if backlog := int(store.call("HGET", "{stallhorn}:meta", "backlog")):
            history.mishaps.append(f"the backlog stands at {backlog}")
        history.accepted = set().union(*(each.accepted for each in senders))
        history.stored = {load.identity(**asdict(each)) for each in store.events()}
        history.open_incidents = [each.id for each in store.state().incidents.values() if not each.closed_at]
        history.pager_calls, history.posts = pagerduty.acted_on, list(_posts(slack))
        refused = [request.fault for request in slack.requests + pagerduty.requests if request.fault]
    return history, {
        "pages": len(pagerduty.pages),
        "refusals": sum(each.refusals for each in senders),
        "sends": refused,
    }
