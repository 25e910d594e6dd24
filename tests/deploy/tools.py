"""The programs that scripts/install-deploy-tools installs."""

import os
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm"
TOOLS = ROOT / ".tools/deploy"


def command(program, *arguments):
    if not (TOOLS / "installed").exists():
        raise RuntimeError("The deployment tools are not installed: run scripts/install-deploy-tools")
    own = TOOLS / "bin" / program
    return [str(own) if own.exists() else program, *map(str, arguments)]


def run(*words, check=True, env=None, **options):
    done = subprocess.run(command(*words), capture_output=True, text=True, env=os.environ | (env or {}), **options)
    assert not (check and done.returncode), f"{words}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done


def with_image(values):
    image = {"repository": "registry.example.com/stallhorn"} | values.get("image", {})
    return yaml.safe_dump(values | {"image": image})


def template(values, release="stallhorn", check=True):
    words = ("helm", "template", release, CHART, "--namespace", "paging", "--values", "-")
    return run(*words, input=with_image(values), check=check)


def rendered(values, release="stallhorn"):
    """The chart's objects, by kind and name."""
    objects = filter(None, yaml.safe_load_all(template(values, release).stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}
