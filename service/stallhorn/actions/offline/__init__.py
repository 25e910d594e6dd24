"""What needs only the rules and a file or an Airflow, and no running service."""
