"""One DAG, for Airflow 2 and 3. A file under `fixed/` mends it."""

import os
from pathlib import Path

try:
    from airflow.sdk import DAG, task
except ImportError:
    from airflow import DAG
    from airflow.decorators import task

with DAG("orders", schedule=None, tags=["safe"]):

    @task
    def load():
        if not Path(os.environ["AIRFLOW_HOME"], "fixed", "orders").exists():
            raise ConnectionError("db.example.com refused the connection")

    @task
    def report():
        pass

    load() >> report()
