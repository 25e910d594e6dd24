"""Run by Airflow's Python: prints the milliseconds of the client's import, and of its first callback."""

import json
import os
import time
from types import SimpleNamespace

# A task's process has loaded these already.
import airflow.sdk.log  # noqa: F401

started = time.perf_counter()
from airflow_provider_stallhorn import StallhornNotifier  # noqa: E402

imported = time.perf_counter()
instance = SimpleNamespace(
    dag_id="orders", run_id=f"manual__{os.getpid()}", task_id="load", try_number=1, state="failed"
)
StallhornNotifier()({"ti": instance, "task_instance": instance, "exception": KeyError("id")})
print(json.dumps([(imported - started) * 1000, (time.perf_counter() - imported) * 1000]))
