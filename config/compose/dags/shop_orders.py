"""Runs once by itself, retries and fails. It names Stallhorn nowhere.

To see the page resolve, set the Airflow Variable `warehouse` to `up` and clear the task.
"""

from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, Variable, task

with DAG(
    "shop_orders",
    schedule="@once",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    is_paused_upon_creation=False,
    default_args={"owner": "data-eng", "retries": 1, "retry_delay": timedelta(seconds=5)},
    doc_md=__doc__,
):

    @task
    def load_orders():
        if Variable.get("warehouse", default="down") != "up":
            raise ConnectionRefusedError("warehouse.example.com:5432 refused the connection")

    load_orders()
