"""The examples in the two pages about deployment."""

import re
import shutil

import pytest
import yaml

from stallhorn import __version__
from tests.deploy.tools import CHART, ROOT, rendered, run
from tests.support.service import stallhorn

TEXT = "".join((ROOT / "docs" / page).read_text() for page in ("deploying.md", "monitoring.md"))
EXAMPLES = [yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", TEXT, re.DOTALL)]


@pytest.mark.deploy
@pytest.mark.parametrize("values", [each for each in EXAMPLES if "scrape_configs" not in each], ids="+".join)
def test_example_values_render_with_valid_rules(values, tmp_path):
    rules = tmp_path / "stallhorn.yaml"
    rules.write_text(rendered(values)["ConfigMap", "stallhorn-rules"]["data"]["stallhorn.yaml"])
    done = stallhorn("check", rules)
    assert done.returncode == 0, done.stderr


@pytest.mark.deploy
def test_the_prometheus_example_loads_the_alerts(tmp_path):
    (config,) = (each for each in EXAMPLES if "scrape_configs" in each)
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(CHART / "monitoring/alerts.yaml", tmp_path)
    assert "rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yaml").stdout


def test_the_image_is_built_with_the_tag_that_the_chart_pulls():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__
    assert set(re.findall(r"registry.example.com/stallhorn:(\S+)", TEXT)) == {__version__}
