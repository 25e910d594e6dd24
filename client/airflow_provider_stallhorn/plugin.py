"""The entry point through which Airflow finds the listener."""

from airflow.plugins_manager import AirflowPlugin

from airflow_provider_stallhorn import listener
from airflow_provider_stallhorn.host import covers_every_dag


class StallhornPlugin(AirflowPlugin):
    name = "stallhorn"
    listeners = [listener] if covers_every_dag() else []
