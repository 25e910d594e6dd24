# A trial on one machine: Airflow, Stallhorn and a DAG that fails. `docker compose up --build` starts it.
# Airflow has no sign-in here, so the ports are open to this machine only.
name: stallhorn-trial

services:
  stallhorn:
    build: .
    ports: ["127.0.0.1:9876:9876"]
    environment:
      STALLHORN_INGEST_TOKEN: &ingest-token ${STALLHORN_INGEST_TOKEN:-ingest-token-for-the-trial}
      # Passed on from your shell, for when config/stallhorn.yaml names them.
      SLACK_BOT_TOKEN:
      PAGERDUTY_ROUTING_KEY:
    volumes:
      - ./config:/etc/stallhorn:ro
      - stallhorn-data:/data
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s

  airflow:
    build:
      context: client
      dockerfile: ../config/compose/airflow.Dockerfile
    command: standalone
    ports: ["127.0.0.1:8080:8080"]
    environment:
      STALLHORN_URL: http://stallhorn:9876
      STALLHORN_INGEST_TOKEN: *ingest-token
      AIRFLOW__CORE__LOAD_EXAMPLES: "false"
      AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS: "true"
    volumes:
      - ./config/compose/dags:/opt/airflow/dags:ro
    depends_on:
      stallhorn: {condition: service_healthy}

volumes:
  stallhorn-data:
