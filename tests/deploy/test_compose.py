"""No Docker engine runs here: the file is validated, and its DAG and rules are run without containers."""

import json
from pathlib import Path

import pytest

from tests.deploy.tools import ROOT, run
from tests.support.airflow import MAJOR, Airflow
from tests.support.service import Stallhorn
from tests.support.waiting import wait_until

pytestmark = pytest.mark.deploy


@pytest.fixture
def services():
    return json.loads(run("docker-compose", "config", "--format=json", cwd=ROOT).stdout)["services"]


def test_it_names_files_that_exist_and_opens_ports_to_this_machine_only(services):
    for service in services.values():
        assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()
        assert all(Path(each["source"]).is_dir() for each in service["volumes"] if each["type"] == "bind")
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}


@pytest.mark.skipif(MAJOR < 3, reason="the example DAG is written for Airflow 3")
def test_the_example_dag_pages_by_itself_and_its_fix_resolves_the_page(services, tmp_path):
    config, dags = (Path(services[name]["volumes"][0]["source"]) for name in ("stallhorn", "airflow"))
    token = {"STALLHORN_INGEST_TOKEN": services["stallhorn"]["environment"]["STALLHORN_INGEST_TOKEN"]}
    with Stallhorn(tmp_path / "stallhorn", (config / "stallhorn.yaml").read_text(), env=token) as service:

        def pages(action):
            return service.metric(f'stallhorn_deliveries_total{{action="{action}",receiver="oncall"}}')

        env = {
            "STALLHORN_URL": service.url,
            "STALLHORN_INGEST_TOKEN": services["airflow"]["environment"]["STALLHORN_INGEST_TOKEN"],
        }
        components = ("api-server", "scheduler", "dag-processor")
        with Airflow(tmp_path / "airflow", dags=dags, env=env, components=components) as airflow:
            wait_until(lambda: pages("open"), "the page", timeout=240)
            assert "shop_orders.load_orders failed on try 2 of 2: ConnectionRefusedError" in service.output
            # The page leaves before Airflow has stored the failure, and a clear takes only failed tasks.
            airflow.wait_for_run("shop_orders", "scheduled__2026-01-01T00:00:00+00:00")
            airflow.api("POST", "/variables", {"key": "warehouse", "value": "up"})
            airflow.api("POST", "/dags/shop_orders/clearTaskInstances", {"dry_run": False})
            wait_until(lambda: pages("resolve"), "the page to resolve", timeout=240)
            assert pages("open") == 1
