import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.tools import CHART, ROOT, rendered, run
from tests.support.events import event
from tests.support.waiting import wait_until

ALERTS = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((CHART / "monitoring/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
ALERT_TESTS = ROOT / "tests/deploy/alerts_test.yaml"
MANUAL = ROOT / "docs/monitoring.md"
# Prometheus adds these when it scrapes.
TARGET_LABELS = {"job", "namespace", "instance"}


def samples(service):
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


@pytest.fixture
def served(serve, pagerduty):
    """Each metric's labels, from a service that has been through enough to show them all."""
    service = serve()
    pagerduty.fail_next("500")
    service.send(event("failure"))
    service.post(event("failure"), token="wrong")
    service.change_rules("routes: [", "refused")
    wait_until(lambda: service.metric('stallhorn_time_to_notify_seconds_count{receiver="oncall"}'), "the page")
    return {sample.name: set(sample.labels) for sample in samples(service)} | {"up": set()}


def test_alerts_and_panels_use_only_metrics_and_labels_that_are_served(served):
    for query in [*QUERIES, *(alert["expr"] for alert in ALERTS)]:
        ((metric, matchers),) = set(re.findall(r"(\w+)\{(.*?)\}", query))
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert metric in served, query
        assert {*re.findall(r"(\w+)[=!]", matchers), *grouped} <= served[metric] | TARGET_LABELS, query


def test_the_manual_lists_every_metric_and_alert(served):
    metrics = {re.sub("_(bucket|count|sum)$", "", name) for name in served if name.startswith("stallhorn_")}
    listed = set(re.findall(r"^\| `([Ss]tallhorn\w+)`", MANUAL.read_text(), re.MULTILINE))
    assert listed == metrics | {alert["alert"] for alert in ALERTS}


def test_counters_that_alert_on_one_occurrence_are_served_before_it(serve):
    """`increase` cannot see the value with which a series first appears."""
    zeros = {(each.name, each.labels.get("status")) for each in samples(serve()) if each.value == 0}
    refusals = {("stallhorn_ingest_refusals_total", status) for status in ("400", "401", "413", "422", "503")}
    assert zeros >= {("stallhorn_faults_total", None), *refusals}


@pytest.mark.deploy
def test_every_alert_fires_when_it_should_and_not_before():
    run("promtool", "test", "rules", ALERT_TESTS)
    assert set(re.findall(r'alertname="(\w+)"', ALERT_TESTS.read_text())) == {alert["alert"] for alert in ALERTS}


@pytest.mark.deploy
def test_the_dashboards_queries_are_valid_promql(tmp_path):
    rules = [{"record": f"q{i}", "expr": query.replace("$__rate_interval", "5m")} for i, query in enumerate(QUERIES)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(QUERIES)} rules found" in run("promtool", "check", "rules", tmp_path / "rules.yaml").stdout


@pytest.mark.deploy
def test_the_chart_ships_the_same_alerts_and_dashboard_for_its_own_release():
    objects = rendered(yaml.safe_load((CHART / "ci/monitoring-values.yaml").read_text()), release="prod")
    own = 'job="prod-stallhorn", namespace="paging"'
    expected = [alert | {"expr": alert["expr"].replace('job="stallhorn"', own)} for alert in ALERTS]
    assert objects["PrometheusRule", "prod-stallhorn"]["spec"]["groups"][0]["rules"] == expected
    assert all(own in alert["expr"] for alert in expected)
    assert json.loads(objects["ConfigMap", "prod-stallhorn-dashboard"]["data"]["stallhorn.json"]) == DASHBOARD

    wanted = objects["ServiceMonitor", "prod-stallhorn"]["spec"]["selector"]["matchLabels"].items()
    services = {name: each["metadata"]["labels"] for (kind, name), each in objects.items() if kind == "Service"}
    assert [name for name, labels in services.items() if wanted <= labels.items()] == ["prod-stallhorn"]
