"""What Airflow tells us: the event model, its identity, redaction and error signatures."""
