# Airflow with Stallhorn's client. The build context is client/.
ARG AIRFLOW_IMAGE=apache/airflow:3.4.1

FROM ${AIRFLOW_IMAGE}
COPY --chown=airflow:0 . /tmp/stallhorn-client
RUN pip install --no-cache-dir /tmp/stallhorn-client
