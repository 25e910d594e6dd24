"""One DAG for each way that a run can go, for Airflow 2.11 and 3. They share a file because each file costs a parse.

Every DAG is owned by `data-eng` and tagged `tier1`, and only `notifier_and_listener` and `names_our_deadline` mention
Stallhorn. An error starts "DAG.TASK broke on try N at map index I". `Airflow.fix(dag_id)` makes a DAG succeed.
"""

import os
import signal
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow import __version__ as airflow_version
from airflow.exceptions import AirflowFailException, AirflowSkipException

from airflow_provider_stallhorn import StallhornNotifier, deadline_missed

AIRFLOW_3 = not airflow_version.startswith("2.")
if AIRFLOW_3:
    from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync
    from airflow.sdk import DAG, task
    from airflow.sdk.definitions.deadline import AsyncCallback, DeadlineAlert, DeadlineReference
else:
    from airflow import DAG
    from airflow.decorators import task
    from airflow.sensors.date_time import DateTimeSensorAsync

HOME = Path(os.environ["AIRFLOW_HOME"])
DEFAULTS = {"owner": "data-eng", "retry_delay": timedelta(seconds=1)}


def case(dag_id, **options):
    return DAG(dag_id, **{"schedule": None, "default_args": DEFAULTS, "tags": ["tier1"], **options})


def is_fixed(ti):
    return (HOME / "fixed" / ti.dag_id).exists()


def broke(ti):
    # A signature leaves out the DAG's own name. With no table of its own, every case would be part of one storm.
    table = ti.dag_id.replace("_", "")
    return f"{ti.dag_id}.{ti.task_id} broke on try {ti.try_number} at map index {ti.map_index} in table {table}"


def fail(ti=None):
    if not is_fixed(ti):
        raise ValueError(broke(ti))


def sleep_until_fixed(ti=None):
    while not is_fixed(ti):
        time.sleep(0.5)


def unfinished_until_fixed(ready=is_fixed, **options):
    """A task `load` that does not end. Airflow 2 runs one task at a time here, so there it must give up its slot."""
    if AIRFLOW_3:
        return task(sleep_until_fixed, task_id="load", **options)()

    @task.sensor(task_id="load", mode="reschedule", poke_interval=30, **options)
    def poke(ti=None):
        return ready(ti)

    return poke()


with case("retries_then_succeeds"):

    @task(task_id="load", retries=2)
    def fail_once(ti=None):
        if ti.try_number == 1:
            fail(ti)

    fail_once()

# Fails tries 1 and 2. `load_more` is there to catch a repair command that matches too much.
with case("fails_for_good"):
    task(lambda: None, task_id="load_more")()
    task(fail, task_id="load", retries=1)()

with case("fails_in_two_runs"):
    task(lambda: None, task_id="load_more")()
    task(fail, task_id="load")() >> task(lambda: None, task_id="publish")()

with case("fails_in_two_tasks"):
    task(lambda: None, task_id="load_more")()
    task(fail, task_id="load")()
    task(fail, task_id="pull")()

with case("fails_unheard"):
    task(fail, task_id="load")()

with case("fails_without_date"):
    task(lambda: None, task_id="load_more")()
    task(fail, task_id="load")()

# Each has three days to run. Unpausing starts the catchup, and the other runs only when it is backfilled.
three_days = {
    "schedule": timedelta(days=1),
    "start_date": datetime(2026, 1, 1, tzinfo=UTC),
    "end_date": datetime(2026, 1, 3, tzinfo=UTC),
}
with case("fails_in_catchup", catchup=True, is_paused_upon_creation=True, **three_days):
    task(fail, task_id="load")()

with case("fails_in_backfill", catchup=False, **three_days):
    task(fail, task_id="load")()

# It yields to every other case.
with case("fails_200_times"):

    @task(task_id="load", priority_weight=0, max_active_tis_per_dag=4)
    def fail_each(part, ti=None):
        fail(ti)

    fail_each.expand(part=list(range(200)))

with case("fails_fast"):

    @task(task_id="load", retries=2)
    def give_up(ti=None):
        if not is_fixed(ti):
            raise AirflowFailException(broke(ti)) from ConnectionRefusedError("warehouse.example.com:5432")

    give_up()

# Of map indexes 0 and 1, only 1 fails.
with case("fails_mapped"):

    @task(task_id="load")
    def fail_second(part, ti=None):
        if part == "second":
            fail(ti)

    fail_second.expand(part=["first", "second"])

with case("task_times_out"):
    task(sleep_until_fixed, task_id="load", execution_timeout=timedelta(seconds=2))()

# The limit leaves a fixed run time to succeed on a busy machine.
with case("run_times_out", dagrun_timeout=timedelta(seconds=40)):
    unfinished_until_fixed()


def meet_on_second_try(ti, run):
    """Waits for the DAG that the run's conf names as `meets`, if any, so that both are retrying at the same time."""
    if ti.try_number == 2 and (other := (run.conf or {}).get("meets")):
        (HOME / f"{ti.dag_id}.retrying").touch()
        while not (HOME / f"{other}.retrying").exists():
            time.sleep(0.5)


# Killed on try 1, which is retried, and on try 2, which is the last.
with case("is_killed"):

    @task(task_id="load", retries=1)
    def die(ti=None, dag_run=None):
        meet_on_second_try(ti, dag_run)
        if not is_fixed(ti):
            print(broke(ti), flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

    die()

with case("is_killed_once"):

    @task(task_id="pull", retries=1)
    def die_once(ti=None, dag_run=None):
        meet_on_second_try(ti, dag_run)
        if ti.try_number == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    die_once()

with case("skips"):

    @task(task_id="load")
    def skip():
        raise AirflowSkipException("nothing to load")

    skip()

# Airflow refuses to load such a DAG once a listener is installed, unless the client steps in.
with case("ends_from_trigger"):
    DateTimeSensorAsync(task_id="load", target_time="2020-01-01T00:00:00+00:00", end_from_trigger=True)


def note(name):
    def callback(*_):
        with (HOME / "own_callbacks.txt").open("a") as file:
            print(name, file=file)

    return callback


# Writes the lines `retry`, `failure` and `dag failure` to own_callbacks.txt in Airflow's home.
with case("has_own_callbacks", on_failure_callback=note("dag failure")):
    task(fail, task_id="load", retries=1, on_retry_callback=note("retry"), on_failure_callback=note("failure"))()

notifier = StallhornNotifier()
outcomes = {"on_failure_callback": notifier, "on_success_callback": notifier}
with case("notifier_and_listener", **outcomes):
    task(fail, task_id="load", retries=1, on_retry_callback=notifier, **outcomes)()

# `misses_deadline` misses one deadline, and its run goes on until it is fixed. On Airflow 3, trigger it. On Airflow 2
# only a scheduled run can miss an SLA, so unpause it: its first run succeeds and its second is late.
if AIRFLOW_3:

    def due_at_once(callback):
        return DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, timedelta(seconds=1), AsyncCallback(callback))

    with case("misses_deadline", deadline=due_at_once("own_deadline.callback")):
        unfinished_until_fixed()

    with case("names_our_deadline", deadline=due_at_once(deadline_missed)):
        unfinished_until_fixed()
else:
    first = datetime.fromtimestamp(int(os.environ["TEST_STARTED_AT"]), UTC) - timedelta(days=2, hours=1)
    with case(
        "misses_deadline",
        schedule=timedelta(days=1),
        start_date=first,
        catchup=True,
        is_paused_upon_creation=True,
        sla_miss_callback=note("deadline"),
    ):
        unfinished_until_fixed(lambda ti: ti.execution_date == first or is_fixed(ti), sla=timedelta(minutes=1))
