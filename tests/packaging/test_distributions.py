"""Both distributions as a user gets them: built, and installed far from the checkout."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from stallhorn import __version__
from tests.support.events import event, rules_with
from tests.support.service import Stallhorn, environment

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
# Each package, with its project's folder and the folder that holds it there.
PACKAGES = {"stallhorn": (".", "service"), "airflow_provider_stallhorn": ("client", ".")}


def run(*command, cwd=None, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it stands, committed to a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    left_out = shutil.ignore_patterns("__pycache__", ".*_cache", ".venv")
    for folder in ("service", "client", "config"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=left_out)
    for name in ("pyproject.toml", "LICENSE", ".gitignore", *(each.name for each in ROOT.glob("*.md"))):
        shutil.copy(ROOT / name, copy)
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for step in (("init",), ("add", "."), ("commit", "--no-verify", "-m", "Copy the checkout")):
        run(*git, *step, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def dist(repository, tmp_path_factory):
    """Each wheel is built from its sdist."""
    folder = tmp_path_factory.mktemp("dist")
    for project, _ in PACKAGES.values():
        run(UV, "build", "--python", sys.executable, "--out-dir", folder, repository / project)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def programs(request, repository, dist, tmp_path_factory):
    """The `bin` of a new environment with both distributions, and only what they require."""
    venv, url = tmp_path_factory.mktemp("venv"), f"git+{repository.as_uri()}"
    sources = sorted(dist.glob("*.whl")) if request.param == "wheel" else (url, f"{url}#subdirectory=client")
    run(UV, "venv", "--python", sys.executable, venv)
    run(UV, "pip", "install", "--python", venv, *sources)
    return venv / "bin"


@pytest.mark.parametrize("package", PACKAGES)
def test_the_wheel_and_the_sdist_hold_the_licence_and_every_file_of_the_package(repository, dist, package):
    source = repository.joinpath(*PACKAGES[package])
    expected = {str(path.relative_to(source)) for path in (source / package).rglob("*") if path.is_file()}
    assert f"{package}/py.typed" in expected

    with zipfile.ZipFile(dist / f"{package}-{__version__}-py3-none-any.whl") as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        assert wheel.read(f"{package}-{__version__}.dist-info/licenses/LICENSE") == (ROOT / "LICENSE").read_bytes()
    with tarfile.open(dist / f"{package}-{__version__}.tar.gz") as sdist:
        names = {name.partition("/")[2].removeprefix("service/") for name in sdist.getnames()}
        assert expected | {"LICENSE", "README.md"} <= names


def test_the_installed_service_delivers_a_page(programs, tmp_path, slack, pagerduty):
    with Stallhorn(tmp_path, rules_with(slack, pagerduty), program=programs / "stallhorn") as service:
        service.send(event("failure", error="OperationalError: connection refused"))
        (page,) = pagerduty.wait_for(lambda: pagerduty.pages, timeout=60)
        (message,) = slack.wait_for(lambda: slack.posted("#alerts"), timeout=60)
    assert page.summary == message.text == "orders.load failed on try 1: OperationalError: connection refused"


def test_both_installed_distributions_give_the_same_version(programs, tmp_path):
    assert run(programs / "stallhorn", "--version", cwd=tmp_path) == f"stallhorn {__version__}\n"
    show = "import airflow_provider_stallhorn as client; print(client.get_provider_info()['versions'])"
    assert run(programs / "python", "-c", show, cwd=tmp_path) == f"['{__version__}']\n"


@pytest.mark.parametrize(("typed", "completed"), [("che", "check"), ("serve --lis", "--listen")])
def test_bash_completes_commands_and_options(programs, tmp_path, typed, completed):
    script = f"""
        stallhorn --show-completion >completion.sh && . ./completion.sh
        COMP_WORDS=(stallhorn {typed}) COMP_CWORD={len(typed.split())}
        _stallhorn_completion stallhorn && echo "${{COMPREPLY[@]}}"
    """
    env = environment(PATH=f"{programs}:{environment()['PATH']}")
    assert run("bash", "-c", script, cwd=tmp_path, env=env).split() == [completed]
