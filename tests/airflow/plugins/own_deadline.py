"""A DAG's own deadline callback. It is a plugin because the triggerer cannot import from the DAGs folder."""

import os
from pathlib import Path


async def callback(**_):
    note()


def note():
    with Path(os.environ["AIRFLOW_HOME"], "own_callbacks.txt").open("a") as file:
        print("deadline", file=file)
