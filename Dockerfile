# Any Debian or Ubuntu whose python3 is 3.11 or later and whose Redis is 7 or later.
ARG BASE_IMAGE=debian:trixie-slim

FROM ${BASE_IMAGE} AS system
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates python3 redis-server \
    && rm -rf /var/lib/apt/lists/*

FROM system AS build
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3-venv \
    && python3 -m venv /opt/stallhorn
WORKDIR /src
COPY requirements.lock ./
RUN /opt/stallhorn/bin/pip install --no-cache-dir --require-hashes --only-binary :all: --requirement requirements.lock
COPY pyproject.toml README.md LICENSE ./
COPY service service
RUN /opt/stallhorn/bin/pip install --no-cache-dir --no-deps . && /opt/stallhorn/bin/pip check

FROM system
LABEL org.opencontainers.image.title="Stallhorn" \
      org.opencontainers.image.description="The alert router for Apache Airflow" \
      org.opencontainers.image.licenses="Apache-2.0"
RUN groupadd --gid 10001 stallhorn \
    && useradd --uid 10001 --gid 10001 --home-dir /data --shell /usr/sbin/nologin stallhorn \
    && install -d -o stallhorn -g stallhorn -m 700 /data
COPY --from=build /opt/stallhorn /opt/stallhorn
# No rules are built in: with a mistyped mount, sample rules would quietly send every page to the console.
ENV PATH=/opt/stallhorn/bin:/usr/local/bin:/usr/bin:/bin \
    PYTHONUNBUFFERED=1 \
    STALLHORN_CONFIG=/etc/stallhorn/stallhorn.yaml \
    STALLHORN_DATA_DIR=/data \
    STALLHORN_LISTEN=0.0.0.0:9876
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 9876
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-c", "\
import http.client, os, sys; \
service = http.client.HTTPConnection('127.0.0.1', os.environ['STALLHORN_LISTEN'].rpartition(':')[2]); \
service.request('GET', '/readyz'); \
sys.exit(service.getresponse().status != 200)"]
ENTRYPOINT ["stallhorn"]
CMD ["serve"]
