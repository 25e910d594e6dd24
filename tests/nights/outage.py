"""The warehouse goes down under 120 DAGs, amid eight other causes and much that deserves no page."""

import random

from tests.nights.script import Script

DAY = 24 * 60
# A DAG of each cause's page, and whether that page resolves by morning.
PAGES = {
    "mart_": True,
    "catalog": True,
    "clicks": False,
    "ledger": False,
    "payroll": False,
    "invoices": False,
    "maps": False,
    "billing": False,
    "training": False,
}


def events():
    chance, night = random.Random(7), Script()

    def refused():
        address = f"10.4.1.{chance.randrange(2, 30)}"
        return f'OperationalError: connection to server at "dwh.example.com" ({address}), port 5432 failed: refused'

    def throttled():
        return f"HTTPError: 429 Too Many Requests for url: https://api.example.com/sku/{chance.randrange(10**7)}"

    steps = ("pull", "clean", "publish")
    for number in range(120):
        dag, began = f"mart_{number}", chance.uniform(100, 120)
        for task in steps:
            ended = night.task_fails(dag, task, 90, began, refused, tries=3)
        night.add("failure", dag, None, slot=90, at=ended + 0.2)
        night.run_succeeds(dag, steps, 90, 400 + number / 8, try_number=4, clear_number=1)
        if number < 10:
            night.add("deadline", dag, None, slot=90, at=210, owners=None)
    for index in range(2000):
        night.task_fails("catalog", "fetch", 30, 40 + index / 250, throttled, tries=2, map_index=index)
    night.add("failure", "catalog", None, slot=30, at=54)
    night.add("success", "catalog", None, slot=30, at=430, clear_number=1)
    for slot in range(0, 360, 5):
        night.run_fails("clicks", "decode", slot, slot + 2, "KeyError: 'session_id'")
    for age in range(1, 281):
        missing = f"FileNotFoundError: No such file or directory: '/inbox/2025-{age % 12 + 1:02}-{age % 28 + 1:02}.csv'"
        night.run_fails("ledger", "load", -age * DAY, 190 - age / 12, missing)
    for age in range(1, 91):
        night.run_fails("sales", "load", -age * DAY, 290 - age / 4, "ValueError: bad currency", run_type="backfill")
    for number in range(40):
        dag, began = f"feed_{number}", chance.uniform(0, 380)
        reset = f"ConnectionResetError: {chance.choice('abcdefghijklmnopqrstuvwxyz')}{number}.example.com reset"
        night.add("retry", dag, "pull", at=began, max_tries=2, error=reset)
        night.run_succeeds(dag, ["pull"], 0, began + 4, try_number=2)
    exit_code = "AirflowException: Bash command failed. The command returned a non-zero exit code 1."
    for at, dag in enumerate(("payroll", "invoices", "maps"), 112):
        night.run_fails(dag, "script", 90, at, exit_code)
    night.run_fails("billing", "settle", 90, 116, "OperationalError: deadlock detected")
    night.add("failure", "training", None, at=250, reason="timed_out")
    return night.in_order()
