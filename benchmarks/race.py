"""Stallhorn beside Alertmanager: the same events, routes and stand-ins, in alternating rounds of fresh processes."""

import math
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import mixes
from benchmarks.contenders import CONTENDERS
from benchmarks.load import post, post_meanwhile, requests_for
from tests.support.pagerduty import PagerDutyStandIn
from tests.support.slack import SlackStandIn

PROBES = 100
STORM_PER_S = 5000
# Not the system's temporary folder, which may be in memory and make every fsync free.
SCRATCH = Path(__file__).parents[1] / ".tools"


@contextmanager
def running(kind, *, at_once):
    SCRATCH.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=SCRATCH) as folder,
        SlackStandIn() as slack,
        PagerDutyStandIn() as pagerduty,
        kind(Path(folder) / "router", slack, pagerduty, at_once=at_once) as contender,
    ):
        yield contender, slack, pagerduty


def _page_times_ms(contender, pagerduty, probes, gap_s):
    sent_at = post(contender.port, requests_for(contender, probes, 1), 8, gap_s)

    def arrivals():
        found = [next((each for each in pagerduty.requests if p["dag_id"].encode() in each.raw), None) for p in probes]
        return all(found) and found

    time.sleep(0.5)
    return [(page.monotonic - at) * 1000 for page, at in zip(pagerduty.wait_for(arrivals, 120), sent_at, strict=True)]


def _latencies(label, times):
    return {
        f"{label}, median": statistics.median(times),
        f"{label}, p99": statistics.quantiles(times, n=100, method="inclusive")[-1],
    }


def idle_latency(kind, seed):
    with running(kind, at_once=True) as (contender, _, pagerduty):
        # The first pays for a TLS handshake on both sides.
        first, *times = _page_times_ms(contender, pagerduty, mixes.new_causes(PROBES + 1, seed), 0.04)
    return _latencies("POST to page, idle (ms)", times) | {"POST to page, the first after a start (ms)": first}


def storm_latency(kind, seed):
    gap_s, size = 0.08, 50
    storm = mixes.storm(int(STORM_PER_S * (PROBES * gap_s + 3)), seed)
    with running(kind, at_once=True) as (contender, slack, pagerduty):
        slack.fail_next("429", math.inf, retry_after=30)
        weather = post_meanwhile(contender.port, requests_for(contender, storm, size), 8, size / STORM_PER_S)
        pagerduty.wait_for(lambda: pagerduty.pages)
        time.sleep(2)
        times = _page_times_ms(contender, pagerduty, mixes.new_causes(PROBES, seed), gap_s)
        weather.join()
        assert weather.exitcode == 0
    return _latencies("POST to page, in a storm (ms)", times)


def _measured(kind, events, size, connections):
    """CPU seconds and bytes of memory."""
    with running(kind, at_once=False) as (contender, _, _):
        requests = requests_for(contender, events, size)
        post(contender.port, requests_for(contender, mixes.normal_day(300, "warm-up"), size), connections)
        contender.finish()
        cpu_s, memory = contender.cpu_s(), contender.memory_bytes()
        post(contender.port, requests, connections)
        contender.finish()
        return contender.cpu_s() - cpu_s, contender.memory_bytes() - memory


def batches(mix, kind, seed, count=100_000):
    cpu_s, memory = _measured(kind, mixes.MIXES[mix](count, seed), 100, 4)
    return {
        f"Events per CPU-second, batches of 100, {mix}": count / cpu_s,
        f"Memory per event (bytes), {mix}": memory / count,
    }


def singles(mix, kind, seed, count=30_000):
    cpu_s, _ = _measured(kind, mixes.MIXES[mix](count, seed), 1, 64)
    return {f"Events per CPU-second, one per POST, {mix}": count / cpu_s}


def storm_memory(kind, seed, count=100_000):
    _, memory = _measured(kind, mixes.storm(count, seed), 100, 4)
    return {"Memory per open problem (bytes), one storm": memory / count}


RACES = {
    "idle": idle_latency,
    "storm": storm_latency,
    **{f"batches {mix}": partial(batches, mix) for mix in mixes.MIXES},
    **{f"singles {mix}": partial(singles, mix) for mix in mixes.MIXES},
    "memory": storm_memory,
}


def run(race, rounds):
    """Yields each figure's name with Stallhorn's values and Alertmanager's, one a round."""
    figures = defaultdict(lambda: {kind: [] for kind in CONTENDERS})
    for seed in range(rounds):
        for kind in CONTENDERS[:: 1 if seed % 2 else -1]:
            for name, value in race(kind, seed).items():
                figures[name][kind].append(value)
    for name, values in figures.items():
        yield name, *values.values()
