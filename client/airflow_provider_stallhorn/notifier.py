"""The callback for DAGs that name Stallhorn themselves."""

from __future__ import annotations

from typing import Any

from airflow_provider_stallhorn.endpoint import DEFAULT_CONN_ID
from airflow_provider_stallhorn.events import Event, run_event, run_of, task_event, task_kind
from airflow_provider_stallhorn.host import is_local_test, never_raising, read
from airflow_provider_stallhorn.outbox import outbox_for
from airflow_provider_stallhorn.slas import sla_events


class StallhornNotifier:
    """For `on_retry_callback`, `on_failure_callback` and `on_success_callback`, on tasks and on DAGs.

    On Airflow 2 it also serves as a `sla_miss_callback`. It holds only a Connection's id, so no secret can reach a
    serialized DAG. It is no `BaseNotifier`, which renders templates that this has none of, and may raise.
    """

    def __init__(self, conn_id: str = DEFAULT_CONN_ID) -> None:
        self.conn_id = conn_id

    def __repr__(self) -> str:
        # Airflow serializes this text, and an address in it would make a new DAG version at every parse.
        return f"StallhornNotifier(conn_id={self.conn_id!r})"

    def __call__(self, context: Any, *sla_arguments: Any) -> None:
        with never_raising():
            events = sla_events(context, misses=sla_arguments[2]) if sla_arguments else _events(context)
            if events:
                outbox = outbox_for(self.conn_id)
                outbox.put(*events)
                outbox.flush()


def _events(context: Any) -> list[Event]:
    ti = context.get("ti") or context.get("task_instance")
    run = context.get("dag_run") or run_of(ti)
    if is_local_test(run):
        return []

    # Only a DAG's callback has a reason. The task beside it need not be the one that failed.
    if "reason" in context or ti is None:
        dag, reason = context.get("dag"), context.get("reason")
        kind = "success" if (reason or read(run, "state")) == "success" else "failure"
        dag_id, run_id = read(run, "dag_id") or dag.dag_id, read(run, "run_id") or context["run_id"]
        return [run_event(kind, dag_id, run_id, run, dag, reason)]

    # A killed task's callback runs in the DAG processor, with neither a state nor an exception.
    error = context.get("exception")
    task_outcome = task_kind(ti, has_failed=error is not None or read(ti, "state") is None)
    return [task_event(task_outcome, ti, error)] if task_outcome else []
