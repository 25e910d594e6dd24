"""The watcher: asks Airflow for the trouble, and the recoveries, for which no event came."""
