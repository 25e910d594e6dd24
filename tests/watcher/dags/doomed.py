"""A file for a test to delete."""

try:
    from airflow.sdk import DAG, task
except ImportError:
    from airflow import DAG
    from airflow.decorators import task

with DAG("doomed", schedule=None, default_args={"owner": "data-eng"}):

    @task(pool="closed")
    def linger():
        pass

    linger()
