"""Causes that look alike, a lost node, a host that fails twice, and an error that keeps changing."""

import random

from tests.nights.script import Script

# In order: a DAG that the page covers, and whether it resolves by morning.
PAGES = [
    ("crm_0", True),
    ("erp_0", False),
    ("vendor_0", False),
    ("portal_0", False),
    ("batch_0", False),
    ("scraper", False),
    ("scraper", False),
    ("crm_0", False),
    ("slow_a", False),
    ("slow_b", False),
    ("slow_c", False),
]


def events():
    chance, night = random.Random(11), Script()

    def down(host):
        return lambda: (
            f"ConnectionError: HTTPSConnectionPool(host='{host}.example.com', port=443): Max retries exceeded with "
            f"url: /v1/export?since={chance.randrange(10**9)} (Caused by NewConnectionError('<urllib3.connection."
            f"HTTPSConnection object at {chance.getrandbits(48):#x}>: Failed to establish a new connection'))"
        )

    def answers(status):
        return f"HTTPError: {status} for url: https://gateway.example.com/v2/report"

    for number in range(15):
        at = 20 + number * 0.5
        night.run_fails(f"crm_{number}", "export", 0, at, down("eu1"), tries=2, gap=2)
        night.run_fails(f"erp_{number}", "export", 0, at + 0.1, down("eu2"), tries=2, gap=2)
        night.run_succeeds(f"crm_{number}", ["export"], 60, 65 + number * 0.1)
        night.run_fails(f"crm_{number}", "export", 300, 305 + number * 0.5, down("eu1"), tries=2, gap=2)
    for number in range(6):
        night.run_fails(f"vendor_{number}", "call", 90, 95 + number, answers("401 Client Error"), tries=3, gap=2)
        night.run_fails(f"portal_{number}", "call", 90, 95.5 + number, answers("503 Server Error"), tries=3, gap=2)
    for number in range(25):
        dag = f"batch_{number}"
        instance = f"<TaskInstance: {dag}.crunch scheduled__2026-01-12T02:30:00+00:00 [running]>"
        lost = (
            f": Executor CeleryExecutor(parallelism=32) reported that the task instance {instance} finished with "
            "state failed, but the task instance's state attribute is running."
        )
        night.run_fails(dag, "crunch", 150, 160 + number / 60, lost, tries=2, gap=4)
    for slot, field in zip(range(200, 250, 5), "abcdefghij", strict=True):
        night.run_fails("scraper", "parse", slot, slot + 1, f"KeyError: 'field_{field}'")
    for at, dag in enumerate(("slow_a", "slow_b", "slow_c"), 400):
        night.run_fails(dag, "query", 360, at, f"AirflowTaskTimeout: Timeout, PID: {at}")
    return night.in_order()
