"""Made-up nights in Airflow. What each should come to is model-labelled, from its causes alone."""
